"""Linking modules into one.

`prepare` brings the inputs to one dialect, `symbols` decides which definitions stay, `flags` merges module
flags, and `writer` copies what stays, with every name and number translated.
"""
