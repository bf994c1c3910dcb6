"""Follows marks from source to linked image. The public Python API is `keepmark.ir` and `keepmark.errors`."""

__version__ = "0.1.0"
