"""What each code means, for `keepmark explain` and for the manual's reference."""

from collections.abc import Iterable, Iterator

from keepmark.checks import recorded
from keepmark.explain import causes
from keepmark.gate.rules import CODES
from keepmark.model.findings import Code, Severity
from keepmark.render.terminal import styled

INTRODUCTION = """# Findings and causes

Each finding ends with one of these codes, and `keepmark explain CODE` prints its section of this page.
The page is made from the rules' own text by `keepmark explain --format markdown`."""


def _groups() -> dict[str, Iterable[Code]]:
    special = {
        "Why a definition was lost": list(causes.LOST.values()),
        "Found during a compile or an LTO link": list(recorded.CODES),
        "Why a definition was kept": list(causes.KEPT),
    }
    rest = [each for each in CODES.values() if not any(each in group for group in special.values())]
    return {"Faults in a link, an image or the evidence": sorted(rest), **special}


def list_lines() -> Iterator[str]:
    for heading, codes in _groups().items():
        yield styled(f"{heading}:", "bold")
        yield from (f"  {each.name:24}{each.summary}" for each in codes)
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
