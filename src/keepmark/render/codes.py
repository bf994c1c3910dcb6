"""What each code means, for `keepmark explain` and for the manual's reference."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator

from keepmark.checks import recorded
from keepmark.explain import causes
from keepmark.gate.rules import CODES
from keepmark.model.findings import Code, Severity
from keepmark.render.terminal import styled

INTRODUCTION = """# Findings and causes

Each finding ends with one of these codes, and `keepmark explain CODE` prints its section of this page.
The page is made from the rules' own text by `keepmark explain --format markdown`."""

# The rules' codes by what a reader sees go wrong. A code that is not listed comes under `OTHER`.
BY_SYMPTOM = {
    "Firmware does not start, or an interrupt never fires": (
        "bad-vector-table cannot-start default-handler gp-not-set misaligned-bound never-read not-copied "
        "not-zeroed overwritten-at-startup"
    ),
    "Something lies in the wrong place or order": (
        "orphan-section pattern-defeated stored-in-ram table-order table-stride"
    ),
    "The stack is too deep": "stack-overflow stack-over-budget",
    "A library or a plugin does not load": "crate-not-linked left-undefined library-not-needed not-exported",
    "The wrong code runs": "attribute-changed feature-leak wrap-bypassed",
    "The link failed": "duplicate-symbol link-failed region-overflow undefined-symbol",
    "The policy is broken": "forbidden-present leaves-region over-budget required-missing unused-allow",
    "Evidence is missing": "incomplete",
}
OTHER = "Other findings"
NAME_WIDTH = 24
EXPLAINED = CODES | {each.name: each for each in causes.OTHER}


def _groups() -> dict[str, list[Code]]:
    groups = {
        "Why a definition was lost": list(causes.LOST.values()),
        **{heading: [CODES[name] for name in names.split()] for heading, names in BY_SYMPTOM.items()},
        "Found during a compile or an LTO link": list(recorded.CODES),
    }
    listed = {each.name for group in (*groups.values(), causes.KEPT) for each in group}
    rest = sorted(each for each in CODES.values() if each.name not in listed)
    if rest:
        groups[OTHER] = rest
    return {
        **groups,
        "Why a definition was kept": list(causes.KEPT),
        "Other words of diff and why": list(causes.OTHER),
    }


def list_lines() -> Iterator[str]:
    width = max(shutil.get_terminal_size().columns, 2 * NAME_WIDTH)
    for heading, codes in _groups().items():
        yield styled(f"{heading}:", "bold")
        for each in codes:
            line = f"  {each.name:{NAME_WIDTH}}{each.summary}"
            yield from textwrap.wrap(
                line, width, subsequent_indent=" " * (2 + NAME_WIDTH), break_on_hyphens=False
            )
        yield ""
    yield "`keepmark explain CODE` says more."


def description_lines(code: Code) -> list[str]:
    return [f"{styled(code.name, 'bold')}: {code.summary}", "", code.body]


def markdown(codes: Iterable[Code] | None = None) -> str:
    """The whole reference, or the sections of some codes."""
    if codes is not None:
        return "\n\n".join(
            f"### {each.name}\n\n{each.summary}{' It is only a note.' * (each.severity == Severity.NOTE)}"
            f"\n\n{each.body}"
            for each in codes
        )
    return "\n\n".join(
        [INTRODUCTION, *(f"## {name}\n\n{markdown(each)}" for name, each in _groups().items())]
    )
