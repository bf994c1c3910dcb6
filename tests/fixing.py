"""Applying a fix as it is worded."""

import re

from elf_links import fate, why


def lost(project, name, cause, image="app"):
    """The fix, and the pieces of code in it."""
    found = next(each for each in why(project, name, image) if each["fate"] == "lost")
    assert found["cause"] == cause
    return found["fix"], re.findall(r"`(.*?)`", found["fix"])


def edit(project, name, old, new):
    text = (project.path / name).read_text()
    assert old in text
    project.write({name: text.replace(old, new, 1)})


def is_kept(project, command, name, image="app"):
    project.build(command)
    return fate(project, name, image)[0] == "kept"
