"""The files of a link, matched to the listing of a linker that names the sections that it collects."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from keepmark.analysis.evidence import Evidence, TooLittleEvidenceError
from keepmark.analysis.files import LinkFiles, Load
from keepmark.analysis.labels import FileLabels
from keepmark.analysis.listing import Listing, Section
from keepmark.analysis.lto import GnuLto
from keepmark.analysis.provenance import find_units
from keepmark.analysis.thin_cache import in_link_order
from keepmark.link.inputs import InputFiles
from keepmark.link.lto import LtoReport
from keepmark.link.members import distinct
from keepmark.link.verdict import Observed, Printed
from keepmark.objects.modules import LtoModule

UNKNOWN_LABEL = -1


class ListedFiles(LinkFiles):
    def __init__(self, inputs: InputFiles, listing: Listing, evidence: Evidence) -> None:
        self._listing, self._lto, self._labels = listing, GnuLto(evidence), FileLabels(inputs)
        self._listed = [rows for rows in map(self._labels.files, listing.loaded) if rows]
        generated = [row for path in evidence.generated or () for row in inputs.add(path)]
        units = find_units(inputs.objects)
        modules = self._lto.modules(inputs.objects, units)
        if evidence.cached:
            paths = in_link_order(evidence.cached, self._loaded_modules(modules))
            generated = [row for path in paths for row in inputs.add(path)]
        super().__init__(inputs.objects, list(map(Load, self._listed)), generated, modules, units)

    def _loaded_modules(self, modules: Mapping[int, LtoModule]) -> list[LtoModule]:
        listed = [rows for rows in self._listed if any(row in modules for row in rows)]
        if any(len(rows) > 1 for rows in listed):  # members that share a name
            raise TooLittleEvidenceError
        return [modules[row] for (row,) in listed]

    def lto_report(self) -> LtoReport | None:
        return self._lto.report(self.objects, self.generated) if self.generated or self.modules else None

    def observed(self, lists_duplicates: bool, nameless: Sequence[int] = ()) -> Observed:
        """`nameless` are the files that the listing may call anything."""
        labels = np.arange(len(self.objects) + 1)  # the linker's own file is last
        for rows in (*map(list, distinct(self._listed)), list(nameless)):
            labels[rows] = rows[:1]
        loaded = set(self._listing.loaded)

        def printed(section: Section) -> Printed:
            label, name = section
            rows = self._labels.files(label) if label in loaded or not nameless else nameless
            return rows[0] if rows else UNKNOWN_LABEL, name

        folded = [(printed(copy), printed(original)) for copy, original in self._listing.folded]
        return Observed(labels, Counter(map(printed, self._listing.collected)), lists_duplicates, folded)
