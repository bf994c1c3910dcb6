"""How Apple's linker and the releases of ld64.lld differ.

A rule that cites no source was found by experiment with the real linkers.
"""

from typing import NamedTuple

from keepmark.link.facts import APPLE_LD, Linker
from keepmark.objects.macho.reader import CFSTRINGS, CLASS_REFERENCES, SELECTOR_REFERENCES


class Rules(NamedTuple):
    records: tuple[bytes, ...]  # the sections that are cut into records, whatever their symbols
    reads_frames: bool  # otherwise `__eh_frame` is live support like any other section
    keeps_init_function: bool
    keeps_aliased: bool
    merges_categories: bool = False  # unless told otherwise
    retains_commons: bool = False  # it obeys `no_dead_strip` on a common symbol
    hides_commons: bool = True  # an export list applies to common symbols
    lists_every_member: bool = False  # -t names those that it only looked at, so -why_load must tell
    passes_marks_on: bool = True  # from a weak definition that lost, to the weak winner
    has_trailing_comments: bool = True  # in a list of exports; otherwise they are part of the name


def rules_of(linker: Linker, folds_code: bool = False, shares_strings: bool = True) -> Rules:
    references = (CLASS_REFERENCES, SELECTOR_REFERENCES)
    if linker.name == APPLE_LD:
        return Rules(
            (CFSTRINGS, *references),
            reads_frames=True,
            keeps_init_function=True,
            keeps_aliased=True,
            merges_categories=True,
            retains_commons=True,
            lists_every_member=True,
            passes_marks_on=False,
            has_trailing_comments=False,
        )
    # Which sections are records follows `getRecordSize` in lld/MachO/InputFiles.cpp.
    if linker.version < (15,):
        return Rules((CFSTRINGS,) * folds_code, False, keeps_init_function=False, keeps_aliased=False)
    shares_strings &= folds_code or linker.version >= (16,)
    records = (CFSTRINGS, *references * folds_code) * shares_strings
    return Rules(
        records, reads_frames=True, keeps_init_function=False, keeps_aliased=True, hides_commons=False
    )
