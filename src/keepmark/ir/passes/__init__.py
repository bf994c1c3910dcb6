"""Passes: small objects that each change a module in one way."""
