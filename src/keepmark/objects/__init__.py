"""Object and archive bytes to plain tables."""
