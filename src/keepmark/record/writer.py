"""A link and its outcome to a record."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keepmark import __version__
from keepmark.link.facts import Linker
from keepmark.link.model import Link
from keepmark.link.verdict import Outcome
from keepmark.model.findings import Finding
from keepmark.model.units import Unit
from keepmark.objects.contents import open_contents
from keepmark.objects.elf.merged import Constants
from keepmark.objects.fingerprint import fingerprint
from keepmark.objects.layout import read_layout
from keepmark.objects.traits import NO_ROW
from keepmark.record import container
from keepmark.record.binding import bind
from keepmark.record.flow import index_flow
from keepmark.record.schema import Image, RootTable
from keepmark.record.weighing import Weighing, weigh

NARROWEST_FIRST = (np.uint8, np.int8, np.uint16, np.int16, np.int32, np.uint32, np.int64)


class Analysis(NamedTuple):
    link: Link
    linker: Linker
    outcome: Outcome
    units: Mapping[int, tuple[Unit, ...]]  # by file, where the cache is sure of them
    system_files: list[int]  # those that come with the toolchain or the machine
    constants: Constants | None = None  # to count what merging leaves of them
    findings: Sequence[Finding] = ()  # about the link as a whole


def write_record(path: str, image_path: str, analysis: Analysis, twin_path: str) -> None:
    """`twin_path` is the image itself, or one linked just like it that is sure not to be a raw binary."""
    link, status = analysis.link, os.stat(image_path)
    layout = read_layout(open_contents(twin_path))
    weighing = weigh(
        link, analysis.outcome, analysis.linker.name, layout, analysis.constants, analysis.system_files
    )
    header = {
        "keepmark": __version__,
        "format": link.format,
        "linker": analysis.linker._asdict(),
        "image": Image(status.st_size, status.st_mtime_ns, fingerprint(open_contents(image_path)))._asdict(),
        "directory": os.getcwd(),
        "files": link.files,
        "system_files": analysis.system_files,
        "has_folded_code": bool((analysis.outcome.folded_into != NO_ROW).any()),
        "footprint": weighing.footprint,
        "findings": [finding._asdict() for finding in analysis.findings],
        "options": link.options,
        "scripts": [source._asdict() for source in link.scripts],
        "compiled": [each._asdict() | {"unit": each.unit.to_json()} for each in bind(link, analysis.units)],
    }
    arrays = {
        f"{table}.{name}": _narrowed(column)
        for table, columns in _tables(link, analysis.outcome, weighing).items()
        for name, column in columns.items()
    }
    arrays["name_text"] = container.Array("u8", memoryview(link.names.strings.data))
    arrays["section_names"] = container.Array("u8", memoryview(link.section_names.data))
    container.write(path, header, arrays)


def _tables(link: Link, outcome: Outcome, weighing: Weighing) -> dict[str, Mapping[str, ArrayLike]]:
    return {
        "sections": {
            **link.sections._asdict(),
            "name": link.section_names.offsets,
            "is_duplicate": link.is_duplicate,
            "state": outcome.states,
            "folded_into": outcome.folded_into,
            "output": weighing.outputs,
        },
        "nodes": link.nodes._asdict() | outcome.marking._asdict() | {"weight": weighing.weights},
        "flow": index_flow(link, outcome),
        "definitions": {**link.definitions._asdict(), "by_name": np.argsort(link.definitions.name)},
        "names": {
            "offset": link.names.strings.offsets,
            "traits": link.name_traits,
            "winner": link.name_winners,
        },
        "edges": {
            "source": link.edges.sources,
            "target": link.edges.targets,
            "kind": link.edges.kinds,
            "followed": outcome.plan.follows,
        },
        "roots": dict(zip(RootTable._fields, outcome.plan.root_columns(), strict=True)),
    }


def _narrowed(column: ArrayLike) -> container.Array:
    values = np.asarray(column)
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    chosen = np.dtype(
        next(each for each in NARROWEST_FIRST if np.iinfo(each).min <= low <= high <= np.iinfo(each).max)
    )
    data = np.ascontiguousarray(values, chosen.newbyteorder("<")).view(np.uint8).data
    return container.Array(f"{chosen.kind}{8 * chosen.itemsize}", data)
