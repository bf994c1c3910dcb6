"""Which marks a change of linker would lose."""

from typing import NamedTuple

from keepmark.explain.answers import KEPT, Check, Definition
from keepmark.explain.check import check_record
from keepmark.link.facts import Linker
from keepmark.link.script.sources import parse_scripts
from keepmark.record.reader import Record


class Prediction(NamedTuple):
    linker: Linker
    recorded_linker: Linker
    would_lose: list[Definition]
    would_keep: list[Definition]
    caveats: list[str]


def compare(recorded: Record, predicted: Record, check: Check) -> Prediction:
    """`check` is that of `predicted`."""

    def identity(mark: Definition) -> object:
        return mark.name, mark.symbol, mark.file, mark.line, mark.object

    before = check_record(recorded)
    fates = {identity(mark): mark.fate for mark in before.marks}
    changed = [mark for mark in check.marks if fates.get(identity(mark), mark.fate) != mark.fate]
    caveats = []
    if before.unexplained:
        caveats.append(f"keepmark's model already disagrees with {recorded.linker.title} on this link.")
    if predicted.linker.name == "mold" and parse_scripts(predicted.scripts).patterns:
        caveats.append("mold does not read a script's SECTIONS, so it would refuse this link.")
    return Prediction(
        predicted.linker,
        recorded.linker,
        [mark for mark in changed if mark.fate != KEPT],
        [mark for mark in changed if mark.fate == KEPT],
        caveats,
    )
