"""The objects of a link that are the project's own to compile, whose marks must therefore be known."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from keepmark.checks.incomplete import REBUILD, unread
from keepmark.gate.coverage import Coverage, unchecked
from keepmark.model.units import LEFT_BY_PARTIAL_LINK, MERGED_UNWATCHED
from keepmark.names import is_c_family
from keepmark.query.inferred import unwatched_files
from keepmark.query.items import LinkedImage, Object
from keepmark.query.sources import files_under, is_build_tree, project_folders
from keepmark.query.symtab import shown_path

UNSEEN = "compiled under `keepmark run`, so marks such as `used` cannot be seen"


def account_for_objects(image: LinkedImage, coverage: Coverage) -> None:
    for file, source, is_own in _unwatched(image):
        finding = unchecked(file.label, f"{file.label} was not {UNSEEN}", REBUILD, (source, None))
        coverage.expect(file, finding._replace(group=f"objects were not {UNSEEN}").error_if(is_own))
    seen = {(each.directory, each.source) for each in image.units if not each.unread}
    for unit in image.units:
        if unit.unread == LEFT_BY_PARTIAL_LINK and (unit.directory, unit.source) in seen:
            continue
        is_here = unit.unread != MERGED_UNWATCHED or _files_by_name(image).get(os.path.basename(unit.source))
        for finding in unread(unit) if is_here else ():
            coverage.expect(unit, finding)


def _unwatched(image: LinkedImage) -> Iterator[tuple[Object, str, bool]]:
    """Those whose source lies in the project, each with that source and whether the build surely makes it."""
    objects = (Object(image, row) for row in unwatched_files(image.symtab))
    named = {file: names for file in objects if (names := _source_names(file))}
    if not named:
        return
    paths = _files_by_name(image)
    # An archive of which nothing was watched may be a vendor's, shipped with its source. A vendor ships no
    # loose objects beside it, and does not put it in a build tree.
    built_here = {each.path for each in image.objects if each.units or (each.member and paths[each.member])}
    for file, names in named.items():
        if sources := [path for name in names for path in paths[name]]:
            archive = Path(image.record.directory, file.path)
            is_own = not file.member or file.path in built_here or any(map(is_build_tree, archive.parents))
            yield file, shown_path(sources[0], os.getcwd()) if len(sources) == 1 else file.label, is_own


@lru_cache(maxsize=1)
def _files_by_name(image: LinkedImage) -> defaultdict[str, list[str]]:
    """The project's files, but for the sources whose compiles were watched."""
    units = (each for each in image.units if each.unread != MERGED_UNWATCHED)
    watched = {os.path.abspath(os.path.join(unit.directory, unit.source)) for unit in units}
    paths = defaultdict(list)
    for path in files_under(project_folders([os.getcwd(), image.record.directory], watched)):
        if path not in watched:
            paths[os.path.basename(path)].append(path)
    return paths


def _source_names(file: Object) -> list[str]:
    """What its source may be called. GCC's intermediate code does not say, so its own name must."""
    symbols, symtab = file.symbols, file.image.symtab
    if stated := next(filter(None, (symtab.source_name(each.sym.row) for each in symbols)), None):
        return [os.path.basename(stated)] if is_c_family(stated) else []
    if not any(each.section.is_optimised for each in symbols):
        return []
    stem = os.path.splitext(os.path.basename(file.member or file.path))[0]
    return list(filter(is_c_family, (stem + suffix for suffix in ("", ".c", ".cc", ".cpp", ".cxx"))))
