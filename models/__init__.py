"""Captures published models by every route, with and without shims, and writes docs/models.md."""
