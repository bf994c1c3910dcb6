"""A record to fates, causes, fixes, chains, sizes and findings."""
