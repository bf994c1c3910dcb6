"""The policy's `vendor`: the folders whose code a team builds and does not edit."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from keepmark.graph.kinds import UNREACHED
from keepmark.objects.traits import Binding, SymbolKind
from keepmark.policy.model import Policy
from keepmark.query.image import Image
from keepmark.query.symtab import locations


def set_vendor(image: Image, policies: Iterable[Policy]) -> None:
    """From now on, cuts in this image avoid the code that these policies call a vendor's."""
    if not (named := [each for each in policies if each.vendor]):
        image.nodes.set_vendor(())
        return

    def inlines() -> set[int]:
        written = _inlines_by_source(image).items()
        fitting = (
            nodes for path, nodes in written if any(each.lies_in(path, *each.vendor) for each in named)
        )
        return set[int]().union(*fitting)

    files = (
        row
        for row in range(len(image.record.files))
        for policy in named
        if all(policy.lies_in(path, *policy.vendor) for path in locations(image.symtab, row))
    )
    image.nodes.set_vendor(files, inlines)


def fitting_vendors(image: Image, policy: Policy) -> list[str]:
    """The entries that fit some file of this image, or a header whose functions it holds."""

    def fitting(paths: Collection[str]) -> list[str]:
        return [each for each in policy.vendor if any(policy.lies_in(path, each) for path in paths)]

    rows = range(len(image.record.files) if policy.vendor else 0)
    paths = {path for row in rows for path in locations(image.symtab, row)}
    found = fitting(paths)
    return found if len(found) == len(policy.vendor) else fitting(paths.union(_inlines_by_source(image)))


def _inlines_by_source(image: Image) -> dict[str, list[int]]:
    """The project's kept functions that a header may define, by the file that debug information gives.

    An instance of a template or an inline function is weak, and a `static inline` one is local.
    """
    record, found = image.record, defaultdict(list)
    definitions = record.definitions
    nodes = {
        node
        for node, file, kind, binding in zip(
            definitions.node, definitions.file, definitions.kind, definitions.binding, strict=True
        )
        if kind == SymbolKind.FUNCTION and binding != Binding.GLOBAL and not record.is_library(file)
    }
    kept = (node for node in nodes if record.nodes.cause[node] != UNREACHED)
    for node, site in image.lines.of_definitions(kept).items():
        found[site.file].append(node)
    return found
