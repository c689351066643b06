"""Sizes and other numbers that pass through Python."""
