"""Gives captured models to the real converters. `make converters` runs it."""
