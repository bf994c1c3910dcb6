"""Preprocessed source to marks, and findings about misplaced ones."""
