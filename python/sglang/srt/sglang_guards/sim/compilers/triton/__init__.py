"""Triton. Kernels on integers do SGLang's bookkeeping, so they are run, and their addresses checked.

Triton's own interpreter takes milliseconds for each program of a grid, and metadata kernels have thousands.
Here all programs run at once, on NumPy, for as long as they take the same branches.
"""

from .adapter import install

__all__ = ["install"]
