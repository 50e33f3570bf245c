"""Loads the patches in each of a server's processes, compares what the ranks carry, and reports it."""

from .loading import load
from .manifest import applied

__all__ = ["applied", "load"]
