"""The files of a link, matched to the listing of a linker that names the sections that it collects."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from keepmark.link.inputs import InputFiles
from keepmark.link.lto import Evidence
from keepmark.link.verdict import Observed, Printed
from keepmark.watch.link.listing import Listing, Section
from keepmark.watch.link.lto import Optimiser
from keepmark.watch.link.participants import Load, Participants
from keepmark.watch.link.provenance import find_units
from keepmark.watch.link.spellings import Spellings

UNKNOWN_SPELLING = -1


class ListedFiles(Participants):
    def __init__(self, inputs: InputFiles, listing: Listing, optimiser: Optimiser) -> None:
        self._listing, self._optimiser, self._spellings = listing, optimiser, Spellings(inputs)
        self._listed = [rows for rows in map(self._spellings.files, listing.loaded) if rows]
        generated = [row for path in optimiser.generated() for row in inputs.add(path)]
        units = find_units(inputs.objects)
        modules = optimiser.modules(inputs.objects, units, has_run=bool(generated))
        super().__init__(inputs.objects, list(map(Load, self._listed)), generated, modules, units)

    def evidence(self, messages: bytes) -> Evidence | None:
        """`messages` are all that the link printed."""
        if not (self.generated or self.modules):
            return None
        return self._optimiser.evidence(self.objects, self.generated, messages)

    def observed(self, lists_duplicates: bool, nameless: Sequence[int] = ()) -> Observed:
        """`nameless` are the files that the listing may call anything."""
        spelling = np.arange(len(self.objects) + 1)  # the linker's own file is last
        for rows in (*self._listed, list(nameless)):
            spelling[rows] = rows[:1]
        loaded = set(self._listing.loaded)

        def printed(section: Section) -> Printed:
            label, name = section
            rows = self._spellings.files(label) if label in loaded or not nameless else nameless
            return rows[0] if rows else UNKNOWN_SPELLING, name

        folded = [(printed(copy), printed(original)) for copy, original in self._listing.folded]
        return Observed(spelling, Counter(map(printed, self._listing.collected)), lists_duplicates, folded)
