"""Idioms from before torch 0.4."""
