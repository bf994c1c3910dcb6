"""Capturing what a real link did."""
