"""COFF objects and PE images."""
