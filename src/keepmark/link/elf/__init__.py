"""ELF links: their options, their inputs, and the rules of GNU ld, gold, lld and mold."""
