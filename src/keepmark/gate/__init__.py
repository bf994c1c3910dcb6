"""Applies the rules to the images of a build, and accounts for all that was to be checked."""
