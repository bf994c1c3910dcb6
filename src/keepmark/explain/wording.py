"""Phrases about sizes and cuts that findings and reports share."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from keepmark.link.facts import base_name
from keepmark.model.answers import Cut, Load, Reference, Site, Step
from keepmark.names import IOSTREAM

MOST_REFERENCES = 4
MOST_LINES = 3
ROOT_REMOVALS = {
    "retain": "the mark that retains",
    "script-keep": "the script's KEEP for",
    "script-reference": "the script's mention of",
    "command-line": "the option that names",
    "unexplained": "whatever keeps",
}

NEEDS = {
    "given": "since its archive is loaded whole",
    "reference": "for {symbol}, which {user} needs",
    "entry": "for the entry point {symbol}",
    "option": "for {symbol}, which an option such as `-u` names",
    "script": "for {symbol}, which the script names",
    "assignment": "for {symbol}, which the script assigns from",
    "library": "for {symbol}, which a shared library names",
    "overridden": "for a weak {symbol}, before {user} overrode that",
    "unknown": "for a reason that keepmark cannot see",
}


def quoted(text: str) -> str:
    """`text` as a code span, in a fence that nothing in it can end."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " * (len(fence) > 1 or not text)
    return f"{fence}{padding}{text}{padding}{fence}"


def in_bytes(size: int) -> str:
    return f"{size:,} byte{'' if size == 1 else 's'}"


def saving_phrase(cut: Cut) -> str:
    parts = ", ".join(f"{name} {size:,}" for name, size in cut.regions.items() if size)
    return in_bytes(cut.frees or 0) + f" ({parts})" * bool(parts)


def site_phrase(site: Site) -> str:
    """Its line, then the calls by which that was inlined, and the system header that it was inlined from."""
    places = [_place(frame.file, frame.line) for frame in site.frames]
    own = places.index(_place(site.file, site.line))
    return ", inlined at ".join(places[own:]) + f", by way of {os.path.basename(places[0])}" * (own > 0)


def sites_phrase(sites: Sequence[Site], most: int | None) -> str:
    phrases = list(dict.fromkeys(map(site_phrase, sites)))
    hidden = len(phrases) - len(phrases[:most])
    return "; ".join(phrases[:most]) + f", and {hidden:,} more line{'s' * (hidden > 1)}" * bool(hidden)


def short_path(file: str) -> str:
    """A library's source is seldom here, and its path on the machine that built it tells nobody anything."""
    is_elsewhere = bool(re.match(r"(\w:)?/", file)) and not os.path.exists(file)
    return os.path.basename(file) if is_elsewhere else file


def _place(file: str, line: int) -> str:
    return f"{short_path(file)}:{line}"


def reference_phrase(reference: Reference, most: int | None = MOST_LINES) -> str:
    where = sites_phrase(reference.sites, most) or reference.file or base_name(reference.object)
    if reference.roots == ["command-line"]:
        return f"the option that names {quoted(reference.target)}, such as {quoted(f'-u {reference.target}')}"
    if reference.source is None:
        marks = " and ".join(map(ROOT_REMOVALS.__getitem__, reference.roots))
        return f"{marks} {quoted(reference.target)} ({where})"
    where += ", which `#include <iostream>` adds" * bool(re.fullmatch(IOSTREAM, reference.target))
    where += ", or code inlined into it" * (reference.is_optimised and not reference.sites)
    return f"the reference from {quoted(reference.source)} ({where}) to {quoted(reference.target)}"


def cut_lines(cut: Cut, most: int | None) -> list[str]:
    """A sentence; and if several references must go, a phrase for each of the first `most`."""
    if len(cut.references) == 1:
        return [cut_sentence(cut, most)]
    phrases = [reference_phrase(each, most and MOST_LINES) for each in cut.references[:most]]
    hidden = len(cut.references) - len(phrases)
    count = "both" if len(cut.references) == 2 else f"all {len(cut.references):,}"
    saving = f"; that frees {saving_phrase(cut)}" if cut.frees else ""
    return [
        f"Remove {count} of these{saving}.",
        *phrases,
        *[f"and {hidden:,} more"] * bool(hidden),
    ]


def chain_phrase(chain: Sequence[Step]) -> str:
    """An arrow is a reference. A neighbour that the linker cannot drop alone is no callee."""
    links = (
        (", whose section also holds " if step.edge == "same-section" else " -> ") + step.name
        for before, step in pairwise(chain)
        if (step.edge, step.name) != ("same-section", before.name)  # a part that the compiler split off
    )
    return "".join([*(each.name for each in chain[:1]), *links])


def load_phrase(load: Load) -> str:
    where = f" ({load.file}{f':{load.line}' if load.line else ''})" if load.file else ""
    user = f"{quoted(load.source)} in {base_name(load.by or '')}" if load.source else base_name(load.by or "")
    reason = NEEDS[load.need].format(symbol=quoted(load.symbol or ""), user=user + where)
    return f"{base_name(load.member)}, {reason}"


def cut_sentence(cut: Cut, most: int | None = MOST_REFERENCES) -> str:
    phrases = [reference_phrase(each, most and MOST_LINES) for each in cut.references[:most]]
    if hidden := len(cut.references) - len(phrases):
        phrases.append(f"{hidden:,} more")
    listed = f"{', '.join(phrases[:-1])} and {phrases[-1]}" if len(phrases) > 1 else phrases[0]
    return f"Remove {listed}{f'; that frees {saving_phrase(cut)}' if cut.frees else ''}."
