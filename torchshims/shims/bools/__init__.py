"""A Python bool where an op takes a Scalar."""
