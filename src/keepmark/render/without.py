"""`size --without` as text, JSON and CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

from keepmark.explain.wording import saving_phrase
from keepmark.link.facts import base_name
from keepmark.model.answers import Cut
from keepmark.model.evidence import EvidenceKind
from keepmark.model.sizes import Freed, Saving
from keepmark.render.sizes import csv_text
from keepmark.render.terminal import counted, printable, styled

MOST_NAMES = 6


def saving_lines(saving: Saving) -> Iterator[str]:
    amount = printable(saving_phrase(Cut([], saving.frees, saving.regions)))
    yield f"{styled('frees', 'bold')} {amount}"
    rows = [
        (size, f"{printable(name)}  {styled(base_name(home), 'dim')}") for name, size, home in saving.rows
    ]
    if saving.omitted.rows:
        rows.append(
            (saving.omitted.size, f"... {counted(saving.omitted.rows, 'more row')}; `--top 0` shows all.")
        )
    if rest := saving.frees - sum(size for size, _ in rows):
        rows.append((rest, "(padding, unwind data and relocations)"))
    yield from (f"  {size:{len(f'{saving.frees:,}')},}  {text}" for size, text in rows)
    for label, names in (
        ("without", saving.names),
        ("used by", saving.users),
        ("still kept, by a root or by what shares its section", saving.stays),
        ("not in the image", saving.absent),
    ):
        if names:
            yield f"{label}: {_listed(names)}"
    if saving.evidence is EvidenceKind.IMAGE and saving.frees:
        yield "Some of this may stay: an image shows neither `-u` nor which definitions share a section."


def _listed(names: Sequence[str]) -> str:
    hidden = len(names) - MOST_NAMES
    return printable(", ".join(names[:MOST_NAMES])) + f" and {hidden:,} more" * (hidden > 0)


def saving_json(saving: Saving) -> dict[str, Any]:
    rows = [row._asdict() for row in saving.rows]
    return saving._asdict() | {"rows": rows, "omitted": saving.omitted._asdict()}


def saving_csv(saving: Saving) -> str:
    return csv_text([Freed._fields, *saving.rows])
