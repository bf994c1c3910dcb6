"""C++ objects that register themselves as they are constructed, in an archive member that was not loaded."""

from collections.abc import Iterator

from keepmark.checks.victims import HARMLESS, initialiser_verdict
from keepmark.explain.build_systems import way_to_link_whole
from keepmark.link.facts import base_name
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW
from keepmark.policy.model import Policy
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image
from keepmark.record.left_out import Initialiser

CODES: tuple[Code, ...] = ()  # it reports under the cause of the loss


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    for initialiser in image.left_out.initialisers:
        if initialiser.is_implicit:
            yield from _never_run(image, initialiser)


def _never_run(image: Image, initialiser: Initialiser) -> Iterator[Finding]:
    catalogue, file = image.catalogue, image.record.files[initialiser.file]
    verdict = initialiser_verdict(catalogue, initialiser) or HARMLESS
    source = _source(image, initialiser.file) or file.label
    if file.member is None:
        fix = f"Move {file.path} out from between `--start-lib` and `--end-lib`."
    else:
        fix = way_to_link_whole(catalogue, file.path)
    doubt = ", though each may only serve its own member" if initialiser.offers else ""
    group = f"static initialisers never run: nothing made the linker load their members of {file.path}{doubt}"
    names = [catalogue.readable(symbol) for symbol in initialiser.objects]
    for name in dict.fromkeys(names) or [base_name(file.member or file.path)]:
        what = f"`{name}` is never constructed" if names else f"the initialisers of {name} never run"
        message = "; ".join(
            filter(None, [f"{what}: nothing made the linker load {file.label}", verdict.victim])
        )
        yield verdict.on(
            Finding(Cause.MEMBER_NOT_LOADED.value, Severity.ERROR, name, source, None, message, fix, group)
        )


def _source(image: Image, file: int) -> str | None:
    if units := image.catalogue.units.get(file):
        return image.catalogue.place(Subject(file, NO_ROW, None, units[0]))[0]
    return None
