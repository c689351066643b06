"""Looks for inputs that turn a capture's conditions. A probe tells `search` how near an input has come."""
