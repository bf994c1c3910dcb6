"""Mach-O objects, universal files and images."""
