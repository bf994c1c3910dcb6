"""The parts of a module as objects: globals, attributes, metadata, flags and annotations."""
