"""Tensors on the simulated card, and torch's operators on them."""
