"""What the steps of one build produced, gathered from however many processes ran them."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from keepmark.files import replacing
from keepmark.model.units import Unit
from keepmark.record.unit_codec import UNIT

VARIABLE = "KEEPMARK_JOURNAL"


class Journal(NamedTuple):
    units: list[Unit]
    records: list[tuple[str, str]]  # the absolute path of each, and that of a copy in the journal
    unrecorded: dict[str, str]  # by the absolute path of its output: why a link left no record
    # The programs and images that make or Ninja asked about, and "" if either was seen to ask about anything
    looked_at: set[str]
    failed: list[Unit]  # those of `units` whose compile failed


@contextmanager
def keeping() -> Iterator[str]:
    """Keep a journal of the commands run within the block. It gives the folder to `read` before it ends."""
    from tempfile import TemporaryDirectory

    outer = os.environ.get(VARIABLE)
    with TemporaryDirectory(prefix="keepmark-") as folder:
        os.environ[VARIABLE] = folder
        try:
            yield folder
        finally:
            del os.environ[VARIABLE]
            if outer:
                os.environ[VARIABLE] = outer


def is_kept() -> bool:
    return os.path.isdir(os.environ.get(VARIABLE, ""))


def note_unit(unit: Unit, has_failed: bool = False) -> None:
    _note({"units": [UNIT.encode(unit.without_command)], "has_failed": has_failed})


def note_record(path: str | os.PathLike[str]) -> None:
    """The build may delete the record, or link to the same path again, so the journal keeps a copy."""
    if is_kept():
        copy = f"{os.environ[VARIABLE]}/{os.urandom(8).hex()}"
        try:
            os.link(path, copy)
        except OSError:  # They lie on different file systems.
            from shutil import copyfile

            copyfile(path, copy)
        _note({"records": [[os.path.abspath(path), copy]]})


def note_unrecorded(output: str, reason: str) -> None:
    """Tell the gate of a link that left no record. `reason` is a clause that reads on from "because"."""
    _note({"unrecorded": {os.path.abspath(output): reason}})


def note_looked_at(paths: list[str]) -> None:
    _note({"looked_at": paths})


def read(folder: str) -> Journal:
    """All that was noted, oldest first."""
    journal = Journal([], [], {}, set(), [])
    for name in sorted(name for name in os.listdir(folder) if name.endswith(".json")):
        with open(os.path.join(folder, name), "rb") as stream:
            note = json.load(stream)
        journal.units.extend(map(UNIT.decode, note.get("units", ())))
        journal.failed.extend(journal.units[-1:] if note.get("has_failed") else ())
        journal.records.extend(map(tuple, note.get("records", ())))
        journal.looked_at.update(note.get("looked_at", ()))
        journal.unrecorded.update(note.get("unrecorded", {}))
    return journal


def _note(note: dict[str, Any]) -> None:
    if is_kept():
        with replacing(f"{os.environ[VARIABLE]}/{time.time_ns():020}-{os.getpid()}.json") as stream:
            stream.write(json.dumps(note).encode())
