"""Programs in a build's folder that have no record. The build made some of them, and was given others."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from keepmark.checks.incomplete import REBUILD, unrecorded
from keepmark.gate import cargo
from keepmark.gate.freshness import RULES
from keepmark.gate.targets import has_target_folder
from keepmark.model.findings import Finding
from keepmark.objects.contents import open_contents
from keepmark.query.sources import checkout_top, files_under, is_build_tree, project_folders
from keepmark.record import codec
from keepmark.record.reader import Record

SOURCE_NAME = re.compile(rb"\0([\w.+-]+\.(?:c|cc|cpp|cxx))(?=\0)")
# The start files of GCC, LLVM and glibc, which are all that a program still names after LTO
START_FILES = {b"crtstuff.c", b"crtbegin.c", b"crtend.c", b"abi-note.c", b"init.c", b"elf-init.c"}


def source_names(path: str) -> set[bytes]:
    return set(SOURCE_NAME.findall(open_contents(path).data))


class Strangers:
    def __init__(
        self,
        command: Sequence[str],
        folders: Sequence[str],
        records: Sequence[Record],
        homes: Collection[str],
        wanted: Collection[str] | None,
    ) -> None:
        """`homes` are the folders that the build links in. `wanted` is what its goal needs, if known."""
        self._records, self._homes, self._wanted = records, homes, wanted
        self._is_testing = any(
            re.search(r"\b(test|tests|nextest|bench|benches|all-targets)\b", word) for word in command
        )
        self._folders = folders

    @cached_property
    def _files(self) -> defaultdict[bytes, list[str]]:
        """The project's files by name. A build that runs in its own folder has its sources elsewhere."""
        units = (unit for record in self._records for _, unit, _ in record.compiled)
        sources = {os.path.abspath(os.path.join(each.directory, each.source)) for each in units}
        near = [os.getcwd(), *map(os.path.abspath, (*self._folders, *self._homes))]
        found = defaultdict(list)
        for path in files_under([*project_folders(near, sources), str(checkout_top() or Path.cwd())]):
            found[os.fsencode(os.path.basename(path))].append(os.path.relpath(path))
        return found

    def judge(self, path: str, names: set[bytes]) -> Finding | str | None:
        """That it is unchecked, or else what shows that the build no longer makes it, or nothing."""
        key, missing = os.path.realpath(path), unrecorded(path, is_stale=False)
        if folder := cargo.output_folder(key, self._is_testing):
            # If the file is deleted, Cargo copies it again without a link.
            return missing._replace(fix=REBUILD) if str(folder) in self._homes else None
        is_at_home, is_wanted = os.path.dirname(key) in self._homes, key in (self._wanted or ())
        if is_wanted and has_target_folder(key) and not is_committed(path):
            return missing
        own = [source for name in names for source in self._files.get(name, ())]
        if not own and names <= START_FILES:  # It is stripped, so only its name and place can tell.
            is_made_there = is_at_home or any(any(Path(key).parent.glob(each)) for each in RULES)
            if is_wanted and is_made_there and not self._is_linked_with(key):
                return None if is_committed(path) else missing
            if not is_at_home:
                return None
            stem = os.fsencode(Path(path).stem)
            own = [
                each for end in (b".c", b".cc", b".cpp", b".o") for each in self._files.get(stem + end, ())
            ]
        elif not own:
            return None
        newer = next((each for each in own if os.path.getmtime(each) > os.path.getmtime(path)), None)
        is_sure = len({os.path.basename(each) for each in own}) == len(own)
        if newer and is_sure and (not is_wanted or is_committed(path)):
            return f"{newer} is newer"
        if not (is_at_home or is_wanted):
            if self._is_in_other_tree(key) or is_committed(path):
                return None
            if self._wanted is not None and names in self._checked_sources:
                return "it is a copy from another build, and the build's goal does not depend on it"
        return missing.error_if(own)

    def is_all_own(self, names: set[bytes]) -> bool:
        """Whether each source that a program names is the project's, as those of a system's tool are not."""
        return bool(names - START_FILES) and all(name in self._files for name in names - START_FILES)

    def _is_linked_with(self, path: str) -> bool:
        """A goal depends on a vendor's library too."""
        name = os.path.basename(path)
        spelled = (name, "-l" + name.removeprefix("lib").partition(".so")[0])
        inputs = filter(None, (each.part(codec.INPUTS) for each in self._records))
        return any(word.endswith(spelled) for each in inputs for word in each.command)

    @cached_property
    def _checked_sources(self) -> list[set[bytes]]:
        return [source_names(each.image_path) for each in self._records if os.path.isfile(each.image_path)]

    def _is_in_other_tree(self, path: str) -> bool:
        """Whether it belongs to another build of the project, which was never watched."""
        tree = next(filter(is_build_tree, Path(path).parents), None)
        is_below = tree and tree != Path.cwd() and tree.is_relative_to(Path.cwd())
        return bool(tree and is_below and not any(Path(each).is_relative_to(tree) for each in self._homes))


def is_committed(path: str) -> bool:
    """A program that Git tracks was given to the build, as an earlier release or a vendor's tool is."""
    with suppress(OSError):
        command = ["git", "--literal-pathspecs", "ls-files", "--error-unmatch", "--", path]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    return False
