"""Nodes, typed edges and roots, with no file format in sight."""
