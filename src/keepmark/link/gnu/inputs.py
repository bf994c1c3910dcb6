"""Finding every file that a link could draw on, as the linker's own search does."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.link.arguments import INPUT, Argument, last_value, values_of
from keepmark.link.inputs import InputFiles
from keepmark.link.script.model import Script
from keepmark.link.script.parser import Parser
from keepmark.link.script.sources import DEFAULT_PATH, DEFSYM_PATH, Role, Source
from keepmark.objects import archive
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf.constants import ET_DYN
from keepmark.objects.elf.header import read_header

MAX_SCRIPT_BYTES = 64 << 20
SCRIPT_ROLES = {
    "script": Role.MAIN,
    "default-script": Role.MAIN,
    "version-script": Role.VERSION,
    "dynamic-list": Role.DYNAMIC_LIST,
    "export-dynamic-symbol-list": Role.DYNAMIC_LIST,
}


class Mode(NamedTuple):
    is_static: bool = False
    is_whole: bool = False


class Inputs(InputFiles):
    """Those of a linker with GNU-style options, in the order of the command line."""

    def __init__(self, fits: Callable[[Contents], bool]) -> None:
        """`fits` says whether an object or shared library is for the link's target."""
        super().__init__()
        self.shared_libraries: list[Contents] = []
        self.library_places: list[int] = []  # for each, how many objects come before it
        self.scripts: list[Source] = []
        self._fits = fits
        self._folders: list[str] = []
        self._sysroot = ""
        self._modes = [Mode()]  # a stack, for --push-state
        self._whole: set[int] = set()
        self._is_in_lib = False  # after --start-lib, objects act as the members of an archive
        self.in_lib: set[int] = set()

    def read_arguments(self, arguments: Sequence[Argument], default_script: str | None) -> None:
        self._sysroot = last_value(arguments, "sysroot")
        self._folders = list(map(self._rooted, values_of(arguments, "library-path")))
        if default_script is not None:
            self._add_script(Source(Role.DEFAULT, DEFAULT_PATH, DEFAULT_PATH, default_script))
        has_script = bool(values_of(arguments, "script"))
        is_raw = False
        for name, value, _ in arguments:
            if name == "format":
                is_raw = value in ("binary", "srec", "ihex")
            elif name == INPUT and not is_raw and os.path.isfile(value):
                self.add(value)
            elif name == "library":
                self._add_library(value)
            elif name == "defsym":
                self.scripts.append(Source(Role.DEFSYM, DEFSYM_PATH, DEFSYM_PATH, value + ";"))
            elif name in SCRIPT_ROLES and not (name == "default-script" and has_script):
                self._add_script(self._source(SCRIPT_ROLES[name], value))
            else:
                self._change_state(name)
        self._modes = [Mode()]

    def add(self, path: str) -> range:
        rows = super().add(path)
        if self._modes[-1].is_whole:
            self._whole.update(rows)
        if self._is_in_lib:
            self.in_lib.update(rows)
        return rows

    def is_lazy(self, row: int) -> bool:
        return (self.objects[row].member is not None or row in self.in_lib) and row not in self._whole

    def library_of(self, row: int) -> str:
        """Alike for neighbours that the linker searches together."""
        return "--start-lib" if row in self.in_lib else self.objects[row].path

    def _take(self, contents: Contents) -> Contents | None:
        if contents.format is Format.OTHER:
            self._add_script(self._source(Role.IMPLICIT, contents.path))
        elif contents.format is Format.ELF and read_header(contents).type == ET_DYN:
            self.shared_libraries.append(contents)
            self.library_places.append(len(self.objects))
        else:
            return contents
        return None

    def _library_files(self, name: str, is_static: bool) -> list[str]:
        return [f"lib{name}{suffix}" for suffix in ([".a"] if is_static else [".so", ".a"])]

    def _change_state(self, option: str) -> None:
        if option in ("Bstatic", "Bdynamic"):
            self._modes[-1] = self._modes[-1]._replace(is_static=option == "Bstatic")
        elif option in ("whole-archive", "no-whole-archive"):
            self._modes[-1] = self._modes[-1]._replace(is_whole=option == "whole-archive")
        elif option in ("start-lib", "end-lib"):
            self._is_in_lib = option == "start-lib"
        elif option == "push-state":
            self._modes.append(self._modes[-1])
        elif option == "pop-state" and len(self._modes) > 1:
            self._modes.pop()

    def _rooted(self, path: str) -> str:
        for marker in ("=", "$SYSROOT"):
            if path.startswith(marker):
                return self._sysroot + path.removeprefix(marker)
        return path

    def _add_library(self, name: str) -> None:
        files = [name[1:]] if name.startswith(":") else self._library_files(name, self._modes[-1].is_static)
        paths = (os.path.join(folder, file) for folder in self._folders for file in files)
        # One that we do not find is still read if the linker says that it loaded from it.
        if path := next((path for path in paths if os.path.isfile(path) and self._is_compatible(path)), None):
            self.add(path)

    def _is_compatible(self, path: str) -> bool:
        contents: Contents | None = open_contents(path)
        if contents and contents.format is Format.ARCHIVE:
            contents = next(archive.members(contents), None)
        return contents is None or contents.format is not Format.ELF or self._fits(contents)

    def _find(self, name: str, *more_folders: str) -> str | None:
        folders = ["", *more_folders, *self._folders]
        return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)), None)

    def _source(self, role: Role, name: str, *more_folders: str) -> Source:
        path = self._find(self._rooted(name), *more_folders)
        if path is None:
            raise KeepmarkError(f"{name}: cannot find the script")
        if os.path.getsize(path) > MAX_SCRIPT_BYTES:
            raise KeepmarkError(f"{path}: not an object, and too large for a script")
        return Source(role, name, path, os.fsdecode(Path(path).read_bytes()))

    def _add_script(self, source: Source) -> None:
        self.scripts.append(source)
        if source.role in (Role.VERSION, Role.DYNAMIC_LIST):
            return
        script, home = Script(), os.path.dirname(source.path)

        def include(name: str) -> tuple[str, str]:
            included = self._source(Role.INCLUDED, name, *map(self._rooted, script.search_folders), home)
            self.scripts.append(included)
            return included.path, included.text

        Parser(script, include).read(source.path, source.text)
        self._folders += map(self._rooted, script.search_folders)
        in_sysroot = self._sysroot and os.path.realpath(home).startswith(os.path.realpath(self._sysroot))
        for name in script.inputs:
            if name.startswith("-l"):
                self._add_library(name[2:])
            elif path := self._find(self._sysroot + name if in_sysroot and name[0] == "/" else name, home):
                self.add(path)
