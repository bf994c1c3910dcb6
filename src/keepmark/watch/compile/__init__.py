"""Learning what a compile made of its marks."""
