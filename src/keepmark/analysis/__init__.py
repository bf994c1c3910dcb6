"""From the evidence about a link to its record. Starts no process."""
