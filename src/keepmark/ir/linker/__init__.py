"""Linking modules into one.

`prepare` brings the inputs to one dialect, `symbols` decides which definitions stay, `flags` merges module
flags, and `writer` copies what stays, with every name and number translated.
"""

from keepmark.ir.linker.driver import link
from keepmark.ir.linker.flags import flag_problems
from keepmark.ir.linker.problems import LinkError, LinkWarning, Problem

__all__ = ["LinkError", "LinkWarning", "Problem", "flag_problems", "link"]
