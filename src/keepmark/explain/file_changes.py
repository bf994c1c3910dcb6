"""What changed between two images outside their code and data: exports, and sections that are not loaded."""

from collections import Counter

from keepmark.model.sizes import Change
from keepmark.query.image import Image
from keepmark.record import codec
from keepmark.record.file_facts import FileFacts

# Sections that come and go together, by how their names start
GROUPS = {
    "debug information": (".debug", ".zdebug", ".rela.debug", ".rel.debug", ".stab", ".gdb_index"),
    "symbol table": (".symtab", ".strtab"),
}


def export_changes(old: Image, new: Image) -> tuple[list[str], list[str]]:
    """The names that only the new image exports, and those that only the old one does."""
    before, after = _facts(old).exports, _facts(new).exports
    if before is None or after is None:
        return [], []
    added, removed = set(after).difference(before), set(before).difference(after)
    return sorted(map(new.symtab.readable, added)), sorted(map(old.symtab.readable, removed))


def unloaded_changes(old: Image, new: Image) -> list[Change]:
    before, after = _facts(old).unloaded, _facts(new).unloaded
    return [] if before is None or after is None else differences(_grouped(before), _grouped(after))


def differences(old: Counter[str], new: Counter[str]) -> list[Change]:
    """The largest first."""
    changes = (Change(name, old[name], new[name]) for name in {**old, **new})
    return sorted((change for change in changes if change.delta), key=lambda change: -abs(change.delta))


def uncompared(old: Image, new: Image) -> list[str]:
    if all(each.record.part(codec.FILE) or each.record.failure for each in (old, new)):
        return []
    return ["A record is too old to show exports and the sections that are not loaded."]


def _facts(image: Image) -> FileFacts:
    return image.record.part(codec.FILE) or FileFacts(None, None)


def _grouped(sizes: dict[str, int]) -> Counter[str]:
    grouped: Counter[str] = Counter()
    for name, size in sizes.items():
        grouped[next((group for group, starts in GROUPS.items() if name.startswith(starts)), name)] += size
    return grouped
