"""Objective-C ARC: the passes `arc`, `arc-contract` and `arc-lower`, and a verifier for the first."""
