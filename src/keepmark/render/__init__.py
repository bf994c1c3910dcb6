"""Answers as text and as documents for other programs."""
