"""The rules of `keepmark check`. Each is a module whose docstring is its page in the manual.

A module is a rule if it has a function `find` that `rule.rule` decorates. Nothing else needs to list it.
"""
