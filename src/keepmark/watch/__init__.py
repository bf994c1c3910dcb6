"""Runs the real tools and captures what they did."""
