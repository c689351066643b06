"""The hooks on torch's captures, and what shims and the verifier need inside one. It knows no fault."""
