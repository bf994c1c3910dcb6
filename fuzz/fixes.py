"""Carry out the fix that keepmark gives for a lost definition, so that its answer can be put to the test."""

import re
from dataclasses import replace

from projects import Project

ADD_MARKS = re.compile(r"add `([\w, ]+)`(?: beside `retain`)?")
LINK_WITH = re.compile(r"link with `([^`]+)`")


def with_fix(project: Project, answer: dict) -> Project | None:
    """The project after the fix's first choice; None unless that only adds marks and linker options."""
    if not answer["fix"] or not answer["line"]:
        return None
    lines, link = project.files[answer["file"]].split("\n"), project.commands[-1]
    first_choice = answer["fix"].removesuffix(".").partition(", or ")[0]
    for clause in re.split(r"; then |, and ", first_choice[0].lower() + first_choice[1:]):
        if marks := ADD_MARKS.fullmatch(clause):
            lines[answer["line"] - 1] = f"__attribute__(({marks[1]})) {lines[answer['line'] - 1]}"
        elif option := LINK_WITH.fullmatch(clause):
            spelled = option[1] if option[1].startswith("-") or "clang" not in link else f"-Wl,{option[1]}"
            link = link.replace(" -o ", f" {spelled} -o ")
        else:
            return None
    files = project.files | {answer["file"]: "\n".join(lines)}
    return replace(project, files=files, commands=[*project.commands[:-1], link])


def with_options(commands, fixes):
    """The words of each command, with the options that the JSON of `keepmark fix` asks for.

    The last links.
    """
    *compiles, link = commands
    for old, new in dict.fromkeys(
        (each["replace"], tuple(each["with"])) for fix in fixes for each in fix["link"]
    ):
        link = [one for word in link for one in (new if word == old else [word])] + list(new) * (old is None)
    options = [each for fix in fixes for each in fix["compile"]]
    return [
        words + [word for each in options if each["file"] in words for word in each["add"]]
        for words in (*compiles, link)
    ]
