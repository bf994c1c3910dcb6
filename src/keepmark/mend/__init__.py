"""Carries out fixes: finds the text that an edit is about, changes it safely, and tries the result."""
