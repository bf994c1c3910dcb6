"""Whether a record still describes the project: its image may be the same while its inputs are not."""

import os
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import PurePath

from keepmark.record import codec
from keepmark.record.inputs import InputStamp, digest_of, file_identity
from keepmark.record.reader import Record


@cache
def _digest(path: str, identity: tuple[int, ...]) -> str | None:
    """The images of a build share most of their inputs. `identity` changes whenever the file does."""
    return digest_of(path)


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
    def is_intermediate(self) -> bool:
        """Whether the build that linked its image then deleted that."""
        return bool(self._inputs and self._inputs.is_deleted)

    def why_stale(self) -> str | None:
        """A clause that reads on from the image's name."""
        if self.is_kept_copy or self._record.failure:
            return None
        if edited := next(self._changed(is_text=True), None):
            return f"was recorded before {os.path.relpath(edited.path)} changed"
        if self._is_rewritten and (rebuilt := next(self._changed(is_text=False), None)):
            return f"and {os.path.relpath(rebuilt.path)} were made again without keepmark"
        return "was linked again without keepmark" if self._is_relinked else None

    def why_left_behind(self) -> str | None:
        """Of an image that a build has just left alone: what shows that the build no longer makes it."""
        if self._is_rewritten or not os.path.exists(self._record.image_path):
            return None
        for each in self.files:
            if (
                each.is_direct
                and each.is_text
                and each.is_generated is False
                and not os.path.exists(each.path)
            ):
                return f"{os.path.relpath(each.path)} is gone"
        linked = os.stat(self._record.image_path).st_mtime_ns
        for each in (*self._changed(is_text=True), *self._changed(is_text=False)):
            if each.is_direct and os.stat(each.path).st_mtime_ns > linked:
                return f"{os.path.relpath(each.path)} is newer"
        return None

    @cached_property
    def _is_rewritten(self) -> bool:
        """Whether the image was written after its record, in the very folder where it was linked.

        A watched build touches the record of an image that it has stripped or patched. A copy of the folder
        has its files in any order.
        """
        image = self._record.image_path
        if not (self._inputs and os.path.exists(image)):
            return False
        is_in_place = file_identity(os.path.dirname(image) or ".") == self._inputs.folder
        return is_in_place and os.stat(image).st_mtime_ns > os.stat(self._record.path).st_mtime_ns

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
