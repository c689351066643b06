"""Gets the capture to check: `own` makes one, and `given` opens the user's."""
