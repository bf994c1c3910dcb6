"""What the record of a failed link has beyond that of any other."""

import os
from collections.abc import Collection, Sequence

import numpy as np

from keepmark.analysis.evidence import Evidence
from keepmark.analysis.failures import read_failure
from keepmark.analysis.holders import holders_of, holders_of_hidden
from keepmark.analysis.listing import read_regions
from keepmark.analysis.providers import libraries_defining
from keepmark.analysis.reader import LinkReader
from keepmark.analysis.recording.writer import Analysis
from keepmark.graph.kinds import Root
from keepmark.link.elf.options import read_options
from keepmark.link.model import GcPlan, Link
from keepmark.link.verdict import predict
from keepmark.model.evidence import EvidenceKind
from keepmark.model.failures import Failure
from keepmark.model.findings import Finding
from keepmark.objects.contents import Format
from keepmark.record import codec


def as_failed(analysis: Analysis, evidence: Evidence, reader: LinkReader) -> Analysis:
    """`analysis` is of the private link, which went on past the errors."""
    link = analysis.link
    modules = [module for row, module in reader.files.modules.items() if link.files[row].is_loaded]
    asked = {os.fsdecode(each.name) for module in modules for each in module.symbols if not each.is_defined}
    failure = _failure(evidence, asked if modules else None)
    # Of a section with an address of its own, as on AVR, GNU ld says only that it is "not within" its region.
    outside = {name: used - length for name, used, length in read_regions(evidence.stdout) if used > length}
    holders = holders_of([each.symbol for each in failure.undefined], link, reader, evidence)
    undefined = [each._replace(holders=holders.get(each.symbol, [])) for each in failure.undefined]
    failure = failure._replace(undefined=undefined, overflows=outside | failure.overflows)
    parts = {**analysis.parts, codec.FAILURE: failure}
    return analysis._replace(evidence=EvidenceKind.FAILED_LINK, parts=parts)


def as_abandoned(evidence: Evidence, findings: Sequence[Finding]) -> Analysis:
    """The graph is empty, so its format is of no account."""
    link, none = Link.of_nothing(Format.ELF, read_options([])._asdict()), np.zeros(0, bool)
    plan = GcPlan({Root.ENTRY: link.nodes.section}, none, none, none)
    failure, holders = _failure(evidence, None), holders_of_hidden(evidence)
    undefined = [each._replace(holders=holders.get(each.symbol, [])) for each in failure.undefined]
    failure = failure._replace(undefined=undefined, is_laid_out=False)
    return Analysis(
        link,
        evidence.linker,
        predict(link, plan),
        {},
        [],
        findings=findings,
        evidence=EvidenceKind.FAILED_LINK,
        parts={codec.FAILURE: failure},
    )


def _failure(evidence: Evidence, asked: Collection[str] | None) -> Failure:
    """`asked` has the symbols that the optimiser's inputs leave undefined, if there are any inputs."""
    failure = read_failure(evidence.errors or b"")
    symbols = [each.symbol for each in failure.undefined]
    found = libraries_defining(symbols, evidence)
    undefined = [
        each._replace(
            is_late=asked is not None and each.symbol not in asked, libraries=found.get(each.symbol, [])
        )
        for each in failure.undefined
    ]
    return failure._replace(undefined=undefined)
