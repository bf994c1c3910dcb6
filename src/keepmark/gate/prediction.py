"""Which marks a change of linker would lose."""

from typing import NamedTuple

from keepmark.explain.definitions import describe_marks
from keepmark.link.facts import Linker
from keepmark.link.script.sources import parse_scripts
from keepmark.model.answers import Definition
from keepmark.model.fates import Fate
from keepmark.query.image import Image


class Prediction(NamedTuple):
    linker: Linker
    recorded_linker: Linker
    would_lose: list[Definition]
    would_keep: list[Definition]
    caveats: list[str]


def compare(before: Image, after: Image) -> Prediction:
    def identity(mark: Definition) -> object:
        return mark.name, mark.symbol, mark.file, mark.line, mark.object

    recorded, predicted = before.record, after.record
    fates = {identity(mark): mark.fate for mark in describe_marks(before)}
    changed = [mark for mark in describe_marks(after) if fates.get(identity(mark), mark.fate) != mark.fate]
    caveats = []
    if before.section_counts.unexplained:
        caveats.append(f"keepmark's model already disagrees with {recorded.linker.title} on this link.")
    if predicted.linker.name == "mold" and parse_scripts(predicted.scripts).patterns:
        caveats.append("mold does not read a script's SECTIONS, so it would refuse this link.")
    return Prediction(
        predicted.linker,
        recorded.linker,
        [mark for mark in changed if mark.fate != Fate.KEPT],
        [mark for mark in changed if mark.fate == Fate.KEPT],
        caveats,
    )
