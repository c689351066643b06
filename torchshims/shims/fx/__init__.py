"""FX's tracer, and the source that it generates."""
