"""The images of a build: those that its command linked, and those that it left alone.

An incremental build must not pass by skipping an image, and must not fail for one that it no longer makes.
"""

import json
import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from math import inf
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from keepmark.checks.incomplete import REBUILD, stale, unrecorded
from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.gate import cargo
from keepmark.gate.coverage import Coverage, unchecked
from keepmark.gate.freshness import Freshness
from keepmark.gate.strangers import Strangers, is_committed, source_names
from keepmark.gate.unlinked import check_unlinked
from keepmark.model.findings import Finding
from keepmark.model.units import Unit
from keepmark.names import RAW_IMAGES, is_build_tool
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.debug_link import is_debug_file
from keepmark.objects.fingerprint import fingerprint
from keepmark.query.items import LinkedImage
from keepmark.query.sources import MOST_FILES, checkout_top, files_under
from keepmark.record import cache, codec
from keepmark.record.container import LAST_GOOD, SUFFIX
from keepmark.record.inputs import goal_of
from keepmark.record.locate import StaleRecordError, describes, open_record
from keepmark.record.reader import Record

FOLDER_OPTIONS = ("-C", "--directory", "--build")  # of make, ninja, meson and cmake


def build_folders(command: Sequence[str]) -> list[str]:
    """Where the command builds. A second `-C` of make is counted from the first."""
    words = [part for word in command for part in re.split(r"(?<=^-C)(?=.)|(?<=^--directory)=", word)]
    named = os.path.join(".", *(value for option, value in pairwise(words) if option in FOLDER_OPTIONS))
    return [os.path.normpath(named) if os.path.isdir(named) else "."]


class Build:
    """Call `add_links`, and then `add_untouched` if the command was a whole build that succeeded."""

    def __init__(self) -> None:
        self.coverage = Coverage()
        self.left_behind: dict[str, str] = {}  # by image: what shows that the build no longer makes it
        self.probes: list[str] = []  # the programs with which the build only tried out its tools
        self.in_unlinked: list[Finding] = []  # of the objects that it left alone, and that no image holds
        self._untouched: list[Record] = []
        self._records: dict[str, Record] = {}  # by the real path of the image
        self._copies: defaultdict[Record, list[str]] = defaultdict(list)
        self._spare: list[Record] = []  # of links whose records the build deleted or replaced
        self._homes: set[str] = set()
        self._linked: dict[Record, int] = {}  # with the time of each link, in order
        self._goal = ""
        self._wanted: set[str] | None = None  # the images that the build's goal depends on, if that is known

    @property
    def images(self) -> list[LinkedImage]:
        found = []
        for record in self._records.values():
            published = cargo.published_as(record.image_path)
            names = [*filter(None, [published]), record.image_path, *self._copies[record]]
            found.append(LinkedImage(record, names))
            found[-1].is_just_linked = record in self._linked
        return [each for each in found if not any(each.containing("__rustc_proc_macro_decls", at_start=True))]

    @property
    def failed_links(self) -> list[str]:
        """Outputs whose last link failed. A trial of the compiler deletes its source, and is not listed."""
        last = {each.image_path: each for each in self._linked}
        return [
            os.path.relpath(image)
            for image, each in last.items()
            if each.failure
            and not (is_build_tool(image) or _is_outside_recipes(each))
            and Freshness(each).has_sources
        ]

    def add_links(
        self, kept: Sequence[tuple[str, str]], no_record: Mapping[str, str], has_failed: bool
    ) -> None:
        """`kept` has, in order, the path of each record that the command wrote, and that of a copy of it."""
        latest = dict(kept)
        for path, copy in kept:
            image = path.removesuffix(SUFFIX)
            record = Record(path if latest[path] == copy and os.path.exists(path) else copy)
            record.image_path = image
            self._linked[record] = os.stat(copy).st_mtime_ns
            # A build that succeeds expected a link to fail, as when it tries out an option.
            if is_build_tool(image) or (record.failure and (not has_failed or _is_outside_recipes(record))):
                continue
            if record.path == copy:
                self._spare.append(record)
            if latest[path] != copy:  # A build may link a variant for each board under one name.
                if not record.failure and Freshness(record).has_sources:
                    self._records[copy] = record
            elif record.failure or (not os.path.exists(image) and Freshness(record).has_sources):
                self._records[os.path.realpath(image)] = record
            elif os.path.exists(image):
                self._add(image, record)
        for image, reason in no_record.items():
            if os.path.exists(image) and not os.path.exists(image + SUFFIX) and not is_build_tool(image):
                shown = os.path.relpath(image)
                message = f"{shown} was not checked, since its link left no record: {reason}"
                fix = "If keepmark need not follow it, `allow` this finding with a reason."
                self.coverage.expect(os.path.realpath(image), unchecked(shown, message, fix))

    def _add(self, image: str, record: Record) -> None:
        """The image is entered first, so that it stays in the account unless its record fits it."""
        key = os.path.realpath(image)
        self._homes.add(os.path.dirname(key))
        self.coverage.expect(key, self._advised(unrecorded(os.path.relpath(image), is_stale=True), key))
        if open_contents(image).format is Format.OTHER or describes(record, image):
            self._records[key] = record
            self.coverage.checked(key)

    def add_untouched(
        self, command: Sequence[str], units: Collection[Unit], looked_at: Collection[str]
    ) -> None:
        """`units` are what the command compiled, and `looked_at` is as the journal has it."""
        self._wanted = {os.path.realpath(each) for each in looked_at if each} if looked_at else None
        compiled = {os.path.normpath(os.path.join(each.directory, each.source)) for each in units}
        folders, self._goal = build_folders(command), goal_of(command)
        paths = list(files_under([*folders, *_remembered(folders, self._homes)]))
        if len(paths) == MOST_FILES:
            message = (
                f"{folders[0]} holds over {MOST_FILES:,} files, so not all of its images were looked for"
            )
            fix = "Run the check in the build's own folder, or name the images."
            self.coverage.expect(MOST_FILES, unchecked(folders[0], message, fix))
        wanted, top = self._wanted or (), checkout_top() or Path.cwd()
        beside = (each + SUFFIX for each in wanted if os.path.exists(each + SUFFIX))
        within = (each for each in wanted if Path(each).is_relative_to(top))
        paths += sorted(set(map(os.path.relpath, (*beside, *within))) - set(paths))
        paths = [path for path in paths if not (path.endswith(SUFFIX) and self._drop_if_outdated(path))]
        raw_images = [path for path in paths if path.endswith(RAW_IMAGES) and os.path.isfile(path)]
        self._adopt_converted(raw_images)
        recorded = {path.removesuffix(SUFFIX) for path in paths if path.endswith(SUFFIX)}
        converted = defaultdict(list)
        for path in raw_images:
            converted[_stem(path)].append(path)
        for path in (each for each in paths if each.endswith(SUFFIX) and not each.endswith(LAST_GOOD)):
            image = path.removesuffix(SUFFIX)
            if not (os.path.realpath(image) in self._records or is_build_tool(image) or os.path.islink(path)):
                self._add_recorded(image, converted[_stem(image)], compiled)
        self._drop_renamed(converted)
        strangers = Strangers(command, folders, list(self._records.values()), self._homes, self._wanted)
        for path in paths:
            if path not in recorded and _is_image(path) and not is_build_tool(path):
                self._add_unrecorded(path, strangers)
        for key in (
            each for each in wanted if each not in self._records and not os.path.exists(each + SUFFIX)
        ):
            is_outside = not Path(key).is_relative_to(top) and _is_image(key) and not is_build_tool(key)
            if not os.path.exists(key) and not key.endswith(RAW_IMAGES):
                self._add_deleted(key, converted[_stem(key)])
            elif is_outside and strangers.is_all_own(source_names(key)):
                self._add_unrecorded(os.path.relpath(key), strangers)
        self._drop_probes(converted)
        records = (*self._linked, *self._untouched, *self._records.values())
        known = {*units, *(unit.without_command for each in records for _, unit, _ in each.compiled)}
        self.in_unlinked = list(check_unlinked(paths, known))

    def _drop_renamed(self, converted: Mapping[str, Sequence[str]]) -> None:
        """An image may be named after its version. The goal then has a successor to each earlier one."""

        def is_in_goal(record: Record) -> bool:
            return any(
                map(self._is_wanted, (record.image_path, *converted.get(_stem(record.image_path), ())))
            )

        current = {each: Freshness(each) for each in self._records.values() if is_in_goal(each)}
        for key, record in list(self._records.items()):
            if record in current or record in self._linked:
                continue
            old = Freshness(record)
            successor = next((each for each, new in current.items() if new.succeeds(old)), None)
            if successor and old.why_stale(current.values()):
                reason = f"the build's goal has {os.path.relpath(successor.image_path)} in its place"
                self.left_behind[record.image_path] = reason
                self._spare.append(self._records.pop(key))

    def _drop_probes(self, converted: Mapping[str, Sequence[str]]) -> None:
        """The goal must not depend on one, nothing may be made of it, and there must be another image."""
        probes = [
            key
            for key, record in self._records.items()
            if self._is_wanted(record.image_path) is False
            and not (self._copies[record] or converted.get(_stem(record.image_path)))
            and Freshness(record).may_be_probe
        ]
        for key in probes if len(probes) < len(self._records) else ():
            self.probes.append(os.path.relpath(self._records.pop(key).image_path))

    def _is_wanted(self, path: str) -> bool | None:
        return None if self._wanted is None else os.path.realpath(path) in self._wanted

    def _advised(self, finding: Finding, image: str) -> Finding:
        """Only an image that is itself a target is made again once it is deleted.

        A target's namesake may be a copy that was installed, which no `clean` removes.
        """
        if self._is_wanted(image) is not False:
            return finding
        if os.path.basename(image) not in map(os.path.basename, self._wanted or ()):
            return finding._replace(fix=REBUILD)
        remove = f"If it is an old copy, remove it: `rm {shlex.quote(os.path.relpath(image))}`."
        return finding._replace(fix=f"{remove} Otherwise {REBUILD[0].lower()}{REBUILD[1:]}")

    def _add_deleted(self, image: str, converted: Sequence[str]) -> None:
        """The goal depends on an image that is gone, and only what a plain build made of it is left."""
        for path in filter(self._is_wanted, converted):
            if not (os.path.realpath(path) in self._records or is_committed(path)):
                self.coverage.expect(image, unrecorded(path, is_stale=False))

    def _add_recorded(self, image: str, converted: Sequence[str], compiled: set[str]) -> None:
        """`converted` are the raw images of the same name."""
        try:
            record = Record(image + SUFFIX)
        except KeepmarkError as error:
            fix = f"Delete it and {shlex.quote(image)}, and build again."
            self.coverage.expect(image, unchecked(image, f"{image} was not checked: {error}", fix))
            return
        self._untouched.append(record)
        freshness = Freshness(record)
        if freshness.is_kept_copy or not _is_of_this_project(record):
            return
        # A rule may link an image on its way to a raw one, and then only that is looked at.
        goals = [each for each in converted if self._is_wanted(each) is not False]
        is_wanted = self._is_wanted(image) or (None if self._wanted is None else bool(goals))
        if not os.path.isfile(image):
            if not is_wanted and (reason := freshness.why_removed):  # Meson has Ninja delete such an image.
                self.left_behind[image] = reason
                return
            # make deletes an `.elf` that it made only to convert. `make clean` deletes what came of it too.
            if (
                (freshness.is_intermediate or converted or is_wanted)
                and freshness.has_sources
                and not record.failure
            ):
                key = os.path.realpath(image)
                self._records[key] = record
                self._homes.add(os.path.dirname(key))
                if freshness.is_intermediate and goals and all(map(freshness.is_older_than, goals)):
                    self.coverage.expect(key, stale(goals[0], "was made again without keepmark"))
        elif describes(record, image) and (
            reason := cargo.why_superseded(image)
            or freshness.why_left_behind(compiled, is_wanted, self._goal)
        ):
            self.left_behind[image] = reason
            self._homes.add(os.path.dirname(os.path.realpath(image)))
            self._spare.append(record)
        else:
            self._add(image, record)

    def _add_unrecorded(self, path: str, strangers: Strangers) -> None:
        """It may be a recorded image's copy, a program that the project was given, or a missed link."""
        key, names = os.path.realpath(path), source_names(path)
        if key in self._records or key in self.coverage:
            return
        if original := self._original_of(path, names):
            self._copies[original].append(path)
            if original in self._spare and original.image_path not in self.left_behind:
                self._adopt(original, path)
            return
        if verdict := strangers.judge(path, names):
            if isinstance(verdict, str):
                self.left_behind[path] = verdict
            else:
                self.coverage.expect(key, self._advised(verdict, key))

    def _original_of(self, path: str, names: set[bytes]) -> Record | None:
        digest = fingerprint(open_contents(path))
        standing = [each for each in self._records.values() if each not in self._spare]
        present = (each for each in standing if os.path.isfile(each.image_path))
        for record in dict.fromkeys((*present, *self._records.values(), *reversed(self._spare))):
            # Programs that differ only in what was collected have the same contents.
            is_like = digest in (record.image.fingerprint, record.image.patched_fingerprint)
            has_image = os.path.isfile(record.image_path) and record not in self._spare
            # The build may strip the original, once it has made the copy.
            is_unstripped = (
                record.image.size == os.path.getsize(path)
                and has_image
                and not source_names(record.image_path)
            )
            if is_like and (not has_image or is_unstripped or names <= source_names(record.image_path)):
                return record if describes(record, path) else None
        with suppress(KeepmarkError, OSError, StaleRecordError):  # A patched copy has the same build ID.
            original = self._records.get(os.path.realpath(open_record(path).image_path))
            return original if original and names <= source_names(original.image_path) else None
        return None

    def _drop_if_outdated(self, path: str) -> bool:
        """Delete a record that `_adopt` gave to a copy, if this build has made that copy again."""
        image, began = path.removesuffix(SUFFIX), min(self._linked.values(), default=inf)
        with suppress(OSError, KeepmarkError):
            if os.stat(path).st_ctime_ns < began <= os.stat(image).st_ctime_ns:
                inputs = Record(path).part(codec.INPUTS)
                if inputs and any(each.image_path == inputs.image for each in self._linked):
                    os.unlink(path)
                    return True
        return False

    def _adopt_converted(self, raw_images: Sequence[str]) -> None:
        """Where the build took away an image and its record, the `.bin` that it made stands for the image."""
        names = {Path(each.image_path).stem for each in self._records.values()}
        written = sorted((os.stat(each).st_ctime_ns, each) for each in raw_images)
        written = [(time, each) for time, each in written if os.path.realpath(each) not in self._records]
        for record in [each for each in self._spare if each in self._records.values() and not each.failure]:
            start, others = self._linked[record], names - {Path(record.image_path).stem}
            later = (time for each, time in self._linked.items() if each.image_path == record.image_path)
            end = min((time for time in later if time > start), default=inf)
            made = [each for time, each in written if start <= time < end and Path(each).stem not in others]
            if made:
                self._adopt(record, made[0])

    def _adopt(self, record: Record, path: str) -> None:
        """The build moved an image away from its record. The next build must find one beside it."""
        self._records = {key: each for key, each in self._records.items() if each is not record}
        with replacing(path + SUFFIX) as stream, open(record.path, "rb") as original:
            shutil.copyfileobj(original, stream)
        self._add(path, Record(path + SUFFIX))


def _is_of_this_project(record: Record) -> bool:
    """A link to a folder may lead to another project's build."""
    here = Path.cwd().resolve()
    sources = (os.path.join(unit.directory, unit.source) for _, unit, _ in record.compiled)
    return any(
        Path(each).resolve().is_relative_to(here) for each in (record.path, record.directory, *sources)
    ) or (not Path(os.path.abspath(record.path)).is_relative_to(Path.cwd()))


def _is_outside_recipes(record: Record) -> bool:
    """make goes on if such a link fails, so it is not why a build failed."""
    inputs = record.part(codec.INPUTS)
    return bool(inputs and inputs.is_outside_recipes)


def _stem(path: str) -> str:
    return os.path.splitext(os.path.realpath(path))[0]


def _is_image(path: str) -> bool:
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.X_OK | os.R_OK):
        return False
    contents = open_contents(path)
    if contents.format is Format.ELF:
        with suppress(KeepmarkError):  # What cannot be read may still be an image.
            if is_debug_file(contents):
                return False
    return not path.endswith((".o", ".obj")) and contents.format in (Format.ELF, Format.PE, Format.MACHO)


def _remembered(build: Sequence[str], folders: Iterable[str]) -> list[str]:
    """These folders, and those that a build in the same place linked in before. They may lie elsewhere."""
    key = xxh3_64_hexdigest(json.dumps([os.getcwd(), *build]).encode())
    path, known = Path(cache.folder(), "objects", "builds", f"{key}-folders"), set(folders)
    with suppress(OSError, ValueError):
        known.update(json.loads(path.read_bytes()))
    with suppress(OSError, KeepmarkError):  # Without a cache, only this command's own links are known.
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as stream:
            stream.write(json.dumps(sorted(known)).encode())
    return sorted(known)
