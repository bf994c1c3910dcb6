"""Whether a record still describes the project: its image may be the same while its inputs are not."""

import os
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from math import inf
from pathlib import Path, PurePath

from keepmark.gate.targets import is_unlisted, is_up_to_date, removed_target
from keepmark.objects.traits import NO_ROW
from keepmark.record import codec
from keepmark.record.inputs import InputStamp, digest_of, file_identity
from keepmark.record.reader import Record

RULES = ("[Mm]akefile", "GNUmakefile", "*.mk", "build.ninja")


@cache
def _digest(path: str, identity: tuple[int, ...]) -> str | None:
    """The images of a build share most of their inputs. `identity` changes whenever the file does."""
    return digest_of(path)


def _written(path: str) -> float:
    """A record that the build replaced is gone by now, and is taken to be the newest file."""
    return os.stat(path).st_mtime_ns if os.path.exists(path) else inf


class Freshness:
    """A record of an earlier release lists no inputs, so nothing is known against it."""

    def __init__(self, record: Record) -> None:
        self._record, self._inputs = record, record.part(codec.INPUTS)

    @cached_property
    def files(self) -> list[InputStamp]:
        """Where they lie now. If the record was moved with a folder around it, so were the files in that."""
        if not self._inputs:
            return []
        old, new = PurePath(self._inputs.image), PurePath(os.path.abspath(self._record.image_path))
        old = old if old.name == new.name else new
        while old != new and old.name and old.name == new.name:
            old, new = old.parent, new.parent
        return [
            each._replace(path=str(new / path.relative_to(old))) if path.is_relative_to(old) else each
            for each in self._inputs.files
            for path in [PurePath(each.path)]
        ]

    def _changed(self, is_text: bool) -> Iterator[InputStamp]:
        for each in self.files:
            if each.is_text == is_text and os.path.isfile(each.path):
                status = os.stat(each.path)
                identity = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                if _digest(each.path, identity) != each.digest:
                    yield each

    @property
    def is_kept_copy(self) -> bool:
        """Whether it was saved under another name, with no image, to be asked about later."""
        path = self._record.image_path
        is_renamed = self._inputs and os.path.basename(self._inputs.image) != os.path.basename(path)
        return bool(is_renamed) and not os.path.exists(path)

    @property
    def has_sources(self) -> bool:
        """A build that tries out its compiler deletes the source of that program again."""
        return any(each.is_text and each.is_direct and os.path.exists(each.path) for each in self.files)

    @property
    def may_be_probe(self) -> bool:
        """Whether it has one source, and make linked it outside any recipe or wrote that bare `main`."""
        record = self._record
        files = [
            row for row, each in enumerate(record.files) if each.order > 0 and row not in record.system_files
        ]
        if not self._inputs or len(files) > 1:
            return False
        is_written = any(each.is_text and each.is_direct and not each.is_generated for each in self.files)
        names = (record.symbol(row) for file in files for row in record.rows_by_file.get(file, ()))
        is_bare = not is_written and all(
            each in ("main", "_main") or each[0] in ".$" for each in names if each
        )
        return self._inputs.is_outside_recipes or is_bare

    @property
    def why_removed(self) -> str | None:
        """What shows that its target is no longer in the build's rules."""
        image = self._record.image_path
        objects = [each.path for each in self.files if each.is_direct and not each.is_text]
        if target := removed_target(image, objects):
            return f"CMake no longer has the target `{target}`"
        linked = self._inputs and str(PurePath(image).with_name(PurePath(self._inputs.image).name))
        return "the build's rules no longer name it" if linked and is_unlisted(linked, objects) else None

    @property
    def is_intermediate(self) -> bool:
        """Whether the build that linked its image then deleted that."""
        return bool(self._inputs and self._inputs.is_deleted)

    @cached_property
    def _generated(self) -> list[InputStamp]:
        """The text files that the build wrote for this link, and that are still as they were."""
        changed = set(self._changed(is_text=True))
        return [each for each in self.files if each.is_text and each.is_generated and each not in changed]

    def _rewrote(self, path: str, of: "Freshness") -> bool:
        """Each link may write a file afresh, as for a version stamp.

        A header counts only between variants, or if one build wrote it for both links. Otherwise a later
        build has changed it, and may have missed the other image.
        """
        ours, theirs = self._inputs, of._inputs
        is_sibling = ours and theirs and (ours.image == theirs.image or "" != ours.started == theirs.started)
        return any(each.path == path and (each.is_direct or is_sibling) for each in self._generated)

    def why_stale(self, others: Collection["Freshness"] = (), is_just_linked: bool = False) -> str | None:
        """A clause that reads on from the image's name. `others` are of the build's images.

        A build may change a file once it has linked, as to count builds.
        """
        if self.is_kept_copy or self._record.failure:
            return None
        linked = _written(self._record.path) if is_just_linked else inf
        for edited in (each for each in self._changed(is_text=True) if _written(each.path) < linked):
            if not (edited.is_generated and any(each._rewrote(edited.path, self) for each in others)):
                return f"was recorded before {os.path.relpath(edited.path)} changed"
        if self._is_rewritten and (rebuilt := next(self._changed(is_text=False), None)):
            return f"and {os.path.relpath(rebuilt.path)} were made again without keepmark"
        return "was linked again without keepmark" if self._is_relinked else None

    def why_left_behind(self, compiled: Collection[str], is_wanted: bool | None, goal: str) -> str | None:
        """Of an image that a build has just left alone: what shows that the build no longer makes it.

        `compiled` has the sources that this build compiled. `is_wanted` says whether make or Ninja took it to
        be part of their goal, if that is known. A changed object shows nothing, since two targets may write
        one in turn.
        """
        image = self._record.image_path
        if self._is_rewritten or not os.path.exists(image):
            return None
        direct = [each for each in self.files if each.is_direct]
        if (removed := self.why_removed) or is_wanted:
            return removed
        edited = (each.path for each in self._changed(is_text=True) if not each.is_generated)
        if is_wanted is False and (source := next(edited, None)):
            # A rule may link an image on the way to a stamp or a `.bin`, and then only that is looked at.
            is_other_goal = self._inputs and self._inputs.goal not in ("", goal)
            reason = f"{os.path.relpath(source)} has changed, and the build's goal does not depend on it"
            return reason if is_other_goal or self._have_rules_changed else None
        # A Makefile that finds its sources by a wildcard does not link again when just one of them goes.
        written = [each.path for each in direct if each.is_text and each.is_generated is False]
        gone = [each for each in written if not os.path.exists(each)]
        if gone and (gone == written or any(os.path.basename(each) == self._main_source for each in gone)):
            return f"{os.path.relpath(gone[0])} is gone"
        for source in (
            each.path for each in self._changed(is_text=True) if each.is_direct and not each.is_generated
        ):
            if _written(source) > _written(image) and not self._came_out_the_same(source, compiled):
                return None if is_up_to_date(image) else f"{os.path.relpath(source)} is newer"
        return None

    def succeeds(self, other: "Freshness") -> bool:
        """Whether it was linked later in the same folder from the same sources, give or take some.

        It must have each file that has changed since the other was linked, or that may just have been missed.
        """
        if not {each.path for each in self.files}.issuperset(
            each.path for each in other._changed(is_text=True)
        ):
            return False
        ours, theirs = ({each.path for each in one.files if each.is_direct} for one in (self, other))
        new, old = Path(self._record.path), Path(other._record.path)
        is_alike = ours and theirs and (ours <= theirs or theirs <= ours)
        is_later = _written(str(new)) > _written(str(old))
        return bool(is_alike) and is_later and new.resolve().parent == old.resolve().parent

    @property
    def _have_rules_changed(self) -> bool:
        folders = {Path.cwd(), Path(self._record.directory)}
        rules = (each for folder in folders for name in RULES for each in folder.glob(name))
        return any(_written(str(each)) > _written(self._record.path) for each in rules)

    @property
    def _main_source(self) -> str | None:
        """The name of the source that defines `main`."""
        record = self._record
        numbers = filter(None, map(record.name_number, ("main", "_main")))
        files = {record.file_of(row) for each in numbers if (row := record.names.winner[each]) != NO_ROW}
        return next(
            (os.path.basename(unit.source) for file, unit, _ in record.compiled if file in files), None
        )

    def _came_out_the_same(self, source: str, compiled: Collection[str]) -> bool:
        """A build that compares contents, as SCons does, then has no reason to link again."""
        objects = [each.path for each in self.files if not each.is_text and os.path.isfile(each.path)]
        is_recompiled = source in compiled or any(_written(each) > _written(source) for each in objects)
        return bool(objects) and is_recompiled and not any(self._changed(is_text=False))

    @cached_property
    def _is_rewritten(self) -> bool:
        return self.is_older_than(self._record.image_path)

    def is_older_than(self, image: str) -> bool:
        """Whether an image was written after this record, in the very folder where the link put its own.

        A watched build touches the record of an image that it has stripped, patched or deleted. A copy of the
        folder has its files in any order.
        """
        if not (self._inputs and os.path.exists(image)):
            return False
        is_in_place = file_identity(os.path.dirname(image) or ".") == self._inputs.folder
        return is_in_place and _written(image) > _written(self._record.path)

    @property
    def _is_relinked(self) -> bool:
        """A new file with the same bytes was not stripped or patched. Only mold writes over the old file."""
        record = self._record
        if (
            not self._is_rewritten
            or record.patched
            or os.path.getsize(record.image_path) != record.image.size
        ):
            return False
        return record.linker.name == "mold" or file_identity(record.image_path) != record.image.identity
