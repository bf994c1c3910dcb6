"""Finding every file that a link could draw on, as the linker's own search does."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keepmark.link.arguments import INPUT, Argument
from keepmark.link.gnu.scripts import MainScripts, ScriptFile, SearchPath
from keepmark.link.inputs import InputFiles
from keepmark.link.script.parser import RAW_FORMATS
from keepmark.link.script.sources import DEFAULT_PATH, DEFSYM_PATH, Role, Source
from keepmark.objects import archive
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf.constants import ET_DYN
from keepmark.objects.elf.header import read_header

SYMBOL_LISTS = {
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
        self._search = SearchPath()
        self._is_raw = False  # after `-b binary`, an input is data whatever it holds
        self._unread: list[str] = []  # the linker lists them as loaded, and takes no section from them
        self._modes = [Mode()]  # a stack, for --push-state
        self._whole: set[int] = set()
        self._is_in_lib = False  # after --start-lib, objects act as the members of an archive
        self.in_lib: set[int] = set()

    def read_arguments(
        self, arguments: Sequence[Argument], default_script: str | None, linker: str = "bfd"
    ) -> None:
        main = MainScripts(arguments, linker)
        self._search = main.search
        if default_script is not None:
            source = Source(Role.DEFAULT, DEFAULT_PATH, DEFAULT_PATH, default_script)
            self._add_script(ScriptFile(source, self._search))
        for place, (name, value, _) in enumerate(arguments):
            if name == "format":
                self._is_raw = value in RAW_FORMATS
            elif name == "just-symbols" or (name == INPUT and self._is_raw):
                self._unread.append(value)
            elif name == INPUT and os.path.isfile(value):
                self.add(value)
            elif name == "library":
                self._add_library(value)
            elif name == "defsym":
                self.scripts.append(Source(Role.DEFSYM, DEFSYM_PATH, DEFSYM_PATH, value + ";"))
            elif name in SYMBOL_LISTS:
                self.scripts.append(self._search.source(SYMBOL_LISTS[name], value))
            elif place in main.files:
                self._add_script(main.files[place])
            else:
                self._change_state(name)
        for path in self._unread:
            self.ignore(path)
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

    def lazy_rows(self) -> list[int]:
        return list(filter(self.is_lazy, range(len(self.objects))))

    def library_of(self, row: int) -> str:
        """Alike for neighbours that the linker searches together."""
        return "--start-lib" if row in self.in_lib else self.objects[row].path

    def _take(self, contents: Contents) -> Contents | None:
        if contents.format is Format.OTHER:
            self._add_script(ScriptFile(self._search.source(Role.IMPLICIT, contents.path), self._search))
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

    def _add_library(self, name: str) -> None:
        files = [name[1:]] if name.startswith(":") else self._library_files(name, self._modes[-1].is_static)
        paths = (os.path.join(folder, file) for folder in self._search.folders for file in files)
        # One that we do not find is still read if the linker says that it loaded from it.
        if path := next((path for path in paths if os.path.isfile(path) and self._is_compatible(path)), None):
            self.add(path)

    def _is_compatible(self, path: str) -> bool:
        contents: Contents | None = open_contents(path)
        if contents and contents.format is Format.ARCHIVE:
            contents = next(archive.members(contents), None)
        return contents is None or contents.format is not Format.ELF or self._fits(contents)

    def _add_script(self, file: ScriptFile) -> None:
        self.scripts += file.sources
        sysroot, home = self._search.sysroot, os.path.dirname(file.sources[0].path)
        in_sysroot = sysroot and os.path.realpath(home).startswith(os.path.realpath(sysroot))
        for name in file.script.inputs:
            beside = sysroot + name if in_sysroot and name[0] == "/" else os.path.join(home, name)
            if name.startswith("-l"):
                self._add_library(name[2:])
            elif path := beside if os.path.isfile(beside) else self._search.find(name):
                self.add(path)
        self._unread += filter(None, map(self._search.find, file.script.raw_inputs))
        if file.script.target:
            self._is_raw = file.script.target in RAW_FORMATS
