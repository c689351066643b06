"""torch's own ops and layers."""
