"""Decisions from plain facts. Nothing here imports torch."""
