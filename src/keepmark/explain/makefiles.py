"""The variable by which a Makefile lets an option into its compiles or its link."""

import re
from contextlib import suppress
from pathlib import Path

from keepmark.errors import KeepmarkError
from keepmark.files import MIB, read_limited
from keepmark.hosts import as_text
from keepmark.names import MAKE_INPUTS, MAKE_LIBRARIES, MAKE_LINK_OPTIONS

NAMES = ("GNUmakefile", "makefile", "Makefile")  # in the order in which make tries them
VARIABLE = re.compile(r"\$[({]([\w.]+)|\$[\^+<]|\.[oc]\b")
# Source: GNU make's manual, "Catalogue of Built-In Rules".
BUILT_IN_LINK = "$(CC) $(LDFLAGS) $^ $(LDLIBS) -o $@"
BUILT_IN_VARIABLES = {"LINK": "$(CC) $(LDFLAGS)", "COMPILE": "$(CC) $(CFLAGS) $(CXXFLAGS) $(CPPFLAGS) -c"}


def link_variable(folder: Path, is_library: bool) -> str | None:
    """One that every rule for a link reads. A library must follow the files that use it."""
    recipes, is_whole = _recipes(folder)
    links = [each for each in recipes if not re.search(r"\s-[cESM]+\b", each)] or [BUILT_IN_LINK] * is_whole
    usable = []
    for recipe in links:
        words = [each[1] or each[0] for each in VARIABLE.finditer(recipe)]
        inputs = [at for at, each in enumerate(words) if re.search(rf"^[$.]|{MAKE_INPUTS}", each)]
        usable.append(words[max(inputs, default=len(words)) :] if is_library else words)
    kinds = (MAKE_LIBRARIES, MAKE_LINK_OPTIONS) if is_library else (MAKE_LINK_OPTIONS, MAKE_LIBRARIES)
    shared = [each for words in usable[:1] for each in words if all(each in other for other in usable)]
    return next((each for kind in kinds for each in shared if re.search(kind, each)), None)


def compile_variable(folder: Path, source: str) -> str | None:
    recipes, is_whole = _recipes(folder)
    compiles = [each for each in recipes if re.search(r"\s-c\b", each)]
    # With no rule that compiles, a rule that links may be given the sources themselves.
    if not compiles and not (is_whole and not any(re.search(r"SRC|SOURCE|\.c", each) for each in recipes)):
        return None
    read = {
        each[1]
        for recipe in compiles or [BUILT_IN_VARIABLES["COMPILE"]]
        for each in VARIABLE.finditer(recipe)
    }
    return next(
        (each for each in ("CFLAGS" if source.endswith(".c") else "CXXFLAGS", "CPPFLAGS") if each in read),
        None,
    )


def _recipes(folder: Path) -> tuple[list[str], bool]:
    """The commands that have `-o`, and whether every file that may hold more of them could be read."""
    paths, recipes, is_whole = (
        [folder / each for each in NAMES if (folder / each).is_file()][:1],
        list[str](),
        True,
    )
    for path in paths:
        text = None
        with suppress(OSError, KeepmarkError):
            text = re.sub(
                r"\\\r?\n|(?<!\\)#.*", " ", as_text(read_limited(str(path), "a Makefile", 16 * MIB))
            )
        is_whole &= text is not None
        for listed in re.findall(r"(?m)^ *include\s+(.*)", text or ""):
            paths += (folder / each for each in listed.split() if folder / each not in paths)
        recipes += (each for each in (text or "").splitlines() if re.search(r"\s-o\b", each))
    built_in = re.compile(r"\$[({](LINK|COMPILE)\.\w+[)}]")
    return [built_in.sub(lambda found: BUILT_IN_VARIABLES[found[1]], each) for each in recipes], is_whole
