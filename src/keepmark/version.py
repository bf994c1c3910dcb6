"""The release. It stands apart so that lower layers can read it without importing the public API."""

__version__ = "0.2.0"
