"""The words that all layers share, as enums and frozen values. Needs no numpy."""
