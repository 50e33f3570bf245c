"""Follows pad rows, and rows that nothing wrote, through a forward step.

No value is computed, so a row carries a mark instead. Every rule here errs towards losing a mark, and a loss
is reported: a mark on a real row has to mean a fault.
"""
