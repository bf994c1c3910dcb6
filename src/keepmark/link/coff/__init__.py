"""COFF links, by lld or GNU ld."""
