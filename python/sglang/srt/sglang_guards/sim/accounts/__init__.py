"""Keeps account of which token each row of an activation belongs to, and which terms of a sum it holds.

A rank only writes down what it did, and `check/analysis/sums.py` judges all ranks' ledgers together. Where it
is not known what a kernel does, the account of its tensors is dropped: a wrong one has to mean a fault.
"""
