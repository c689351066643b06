"""The example, and the inputs that are derived from it."""
