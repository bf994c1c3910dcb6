"""From findings to the exact changes that would mend them. Nothing is written here.

A record may come from anywhere, so a file is edited only if it lies in the project, was written by a person,
and has the very contents that the build read.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.files import MIB, read_limited
from keepmark.gate.check import Check
from keepmark.gate.freshness import Freshness
from keepmark.hosts import as_text, relative_path
from keepmark.link.script.model import Place
from keepmark.mend.c_source import Editor
from keepmark.mend.text import NotEditableError, Replacement, Text, overlap
from keepmark.model.findings import Finding, Severity
from keepmark.model.fixes import Action, CompileOption, Edit, LinkOption
from keepmark.query.items import LinkedImage
from keepmark.query.sources import checkout_top, is_generated
from keepmark.record.inputs import InputStamp, digest_of

LARGEST_SOURCE = 16 * MIB


class State(StrEnum):
    """What became of a fix. JSON has these values."""

    PROPOSED = "proposed"  # It has changes, and none was made.
    EDITED = "edited"  # Its edits were made, and no build has tried them.
    MENDED = "mended"  # A build tried it, and the finding is gone.
    TAKEN_BACK = "taken-back"
    UNSAFE = "unsafe"  # It needs `--unsafe`.
    MANUAL = "manual"


class Repair(NamedTuple):
    finding: Finding
    state: State
    replacements: tuple[Replacement, ...] = ()
    options: tuple[LinkOption | CompileOption, ...] = ()
    obstacle: str = ""  # why its edits were not made, or did not stay


class Plan:
    def __init__(self, check: Check, allows_unsafe: bool) -> None:
        self.texts: dict[str, Text] = {}  # each file that was read, as it was then
        self._top, self._allows_unsafe = (checkout_top() or Path.cwd()).resolve(), allows_unsafe
        self._images = {each.name: each for each in check.checked}
        self._inputs, self._editor = cache(self._find_inputs), cache(self._make_editor)
        self.repairs: list[Repair] = []
        taken: set[Replacement] = set()
        for finding in (each for each in check.findings if each.severity == Severity.ERROR):
            repair = self._repair(finding)
            if any(overlap(each, other) for each in set(repair.replacements) - taken for other in taken):
                repair = Repair(finding, State.MANUAL, obstacle="another fix changes the same text")
            taken.update(repair.replacements)
            self.repairs.append(repair)

    def _repair(self, finding: Finding) -> Repair:
        fix, image = finding.remedy, self._images.get(finding.image or "")
        if not (fix and fix.is_mechanical):
            return Repair(finding, State.MANUAL, obstacle="a person has to choose how")
        try:
            edits = (each for each in fix.changes if isinstance(each, Edit))
            replacements = tuple(dict.fromkeys(one for each in edits for one in self._located(each, image)))
            for path in {each.path for each in replacements}:
                self._refuse_unless_ours(path, image)
        except OSError as error:
            obstacle = f"{error.filename or 'a file'} cannot be read ({error.strerror})"
            return Repair(finding, State.MANUAL, obstacle=obstacle)
        except (NotEditableError, KeepmarkError) as error:
            return Repair(finding, State.MANUAL, obstacle=str(error))
        if not (fix.is_safe or self._allows_unsafe):
            return Repair(finding, State.UNSAFE)
        options = tuple(each for each in fix.changes if isinstance(each, LinkOption | CompileOption))
        return Repair(finding, State.PROPOSED, replacements, options)

    def _located(self, edit: Edit, image: LinkedImage | None) -> list[Replacement]:
        source, editor = self._text(edit.file), self._editor(image)
        if edit.action is Action.APPEND:
            gap = source.line_end * (not source.text.endswith("\n"))
            return [source.inserting(len(source.text), f"{gap}{edit.text}{source.line_end}")]
        if edit.action is Action.INSERT_BEFORE:
            return [_before(source, _on_line(source, edit), edit.text)]
        if edit.action is Action.INSERT_AFTER:
            return [source.inserting(_on_line(source, edit) + len(edit.target), f" {edit.text}")]
        if edit.action is Action.REPLACE and not edit.target.startswith('"'):
            start = _on_line(source, edit)
            return [source.replacing(start, start + len(edit.target), edit.text)]
        return {
            Action.ADD_ATTRIBUTE: editor.add_attribute,
            Action.ADD_EXTERN_C: editor.add_extern_c,
            Action.REMOVE_SPECIFIER: editor.remove_specifier,
            Action.RENAME: editor.rename,
            Action.REPLACE: editor.replace,
        }[edit.action](source, edit)

    def _text(self, path: str) -> Text:
        path = relative_path(os.path.realpath(path), os.path.realpath("."))
        if path not in self.texts:
            self.texts[path] = Text(path, as_text(read_limited(path, "a source", LARGEST_SOURCE)))
        return self.texts[path]

    def _find_inputs(self, image: LinkedImage | None) -> dict[str, InputStamp]:
        found = Freshness(image.record).files if image else ()
        return {os.path.realpath(each.path): each for each in found if each.is_text}

    def _make_editor(self, image: LinkedImage | None) -> Editor:
        def headers() -> Iterator[Text]:
            for path in self._inputs(image):
                with suppress(KeepmarkError, OSError):
                    yield self._text(path)

        return Editor(headers)

    def _refuse_unless_ours(self, path: str, image: LinkedImage | None) -> None:
        real = Path(path).resolve()
        if not real.is_relative_to(self._top) or ".git" in real.relative_to(self._top).parts:
            raise NotEditableError(f"{path} lies outside the project")
        stamp = self._inputs(image).get(str(real))
        if not stamp and not (image and _is_source_of_script(real, image)):
            raise NotEditableError(f"no record of a link says what {path} held when it was built")
        if stamp and stamp.digest != digest_of(path):
            raise NotEditableError(f"{path} has changed since the build")
        if (stamp and stamp.is_generated) or is_generated(real):
            raise NotEditableError(f"{path} is generated")
        if not real.stat().st_mode & 0o222:
            raise NotEditableError(f"{path} is read-only")


def _is_source_of_script(path: Path, image: LinkedImage) -> bool:
    """The link never read it, so only its age can show that the preprocessed script was made from it."""
    for script in image.record.scripts:
        copy = Path(image.shown(script.path))
        lines = range(1, script.text.count("\n") + 2)
        sources = {image.symtab.script_line(Place(script.path, line)).path for line in lines}
        if copy.is_file() and path in {Path(each).resolve() for each in sources} - {copy.resolve()}:
            return path.stat().st_mtime_ns <= copy.stat().st_mtime_ns
    return False


def _on_line(script: Text, edit: Edit) -> int:
    """The offset of the edit's target. `first` must not be found within `first_end`."""
    whole = re.compile(rf"(?<![\w.]){re.escape(edit.target)}(?!\w)")
    code = re.sub(r"(?s)/\*.*?\*/", lambda comment: " " * len(comment[0]), script.text)
    if len(found := list(whole.finditer(code, *script.line(edit.line or 1)))) != 1:
        raise NotEditableError(f"`{edit.target}` does not stand once at {script.path}:{edit.line}")
    return found[0].start()


def _before(script: Text, offset: int, statement: str) -> Replacement:
    """Insert a statement ahead of the one at `offset`, on a line of its own if that one has."""
    line = script.start_of_line(offset)
    before = re.sub(r"(\b(KEEP|PROVIDE|PROVIDE_HIDDEN|HIDDEN)\s*\(\s*)+$", "", script.text[line:offset])
    return script.inserting(
        line + len(before), statement + (" " if before.strip() else script.line_end + before)
    )
