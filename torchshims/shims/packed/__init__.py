"""Packed sequences, and the RNNs that take them."""
