"""Whole fits of networks: their shapes and starts, their rows, and the choice of their penalty.

Bookkeeping is in NumPy on the host. It never happens within an iteration.
"""
