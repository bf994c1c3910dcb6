"""A `--whole-archive` that is never closed, so that the toolchain's own archives are loaded whole."""

from keepmark.explain.conventions import conventions_of
from keepmark.query.items import LinkedImage


def caused_by_open_whole_archive(image: LinkedImage) -> set[str]:
    """The duplicate and undefined symbols of a failed link that only the toolchain's members account for."""
    if not (image.failure and conventions_of(image.symtab).leaves_whole_archive_open()):
        return set()
    parties = {name: [each.object for each in image.named(name)] for name in image.failure.duplicates}
    for undefined in (each for each in image.failure.undefined if not each.needed_by):
        parties[undefined.symbol] = [each.object for each in image.users_of(undefined.symbol)]
    return {
        name
        for name, objects in parties.items()
        if objects and all(each.member and not each.is_own for each in objects)
    }
