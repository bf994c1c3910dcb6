"""Finding every object and archive that a Mach-O link could draw on, as the linker's own search does."""

import os
from collections.abc import Iterator, Sequence

from keepmark.link.arguments import INPUT, Argument, values_of
from keepmark.link.inputs import InputFiles
from keepmark.link.macho.options import read_lines
from keepmark.objects.contents import Contents, Format
from keepmark.objects.macho.constants import MH_OBJECT
from keepmark.objects.macho.header import Target, read_header, slice_for

FILE_OPTIONS = (INPUT, "force_load", "load_hidden", "weak_library", "needed_library", "reexport_library")
SHARED_SUFFIXES = (".tbd", ".dylib", ".so")
USUAL_FOLDERS = {
    "L": ["/usr/lib", "/usr/local/lib"],
    "F": ["/Library/Frameworks", "/System/Library/Frameworks"],
}


class MachInputs(InputFiles):
    def __init__(self, target: Target, arguments: Sequence[Argument]) -> None:
        super().__init__()
        self.hidden: set[int] = set()  # the rows whose symbols are not exported
        self.universal: dict[int, Contents] = {}  # by row, the file that an object is a slice of
        self._target, self._arguments = target, arguments
        for argument in arguments:
            for path in filter(os.path.isfile, self._paths(argument)):
                rows = self.add(path)
                if argument.name in ("load_hidden", "hidden-l"):
                    self.hidden.update(rows)

    def fits(self, contents: Contents) -> bool:
        return contents.format is Format.MACHO and read_header(contents).target.cpu == self._target.cpu

    def _take(self, contents: Contents) -> Contents | None:
        part = slice_for(contents, self._target)
        if part is None or part.format is Format.ARCHIVE:
            return part
        if part.format is not Format.BITCODE and not (
            self.fits(part) and read_header(part).type == MH_OBJECT
        ):
            return None
        if part is not contents:
            self.universal[len(self.objects)] = contents
        return part

    def _paths(self, argument: Argument) -> list[str]:
        name, value = argument.name, argument.value
        if name in FILE_OPTIONS:
            return self._first([*self._rooted(value if not value.endswith(".o") else ""), value])
        if name == "filelist":
            path, _, folder = (value, "", "") if os.path.isfile(value) else value.partition(",")
            return [os.path.join(folder, line) for line in read_lines(path) if line]
        if name == "l" or name.endswith("-l"):
            return self._first(list(self._library_paths(value)))
        if name == "framework" or name.endswith("_framework"):
            stem = value.partition(",")[0]
            paths = (os.path.join(folder, f"{stem}.framework", stem) for folder in self._folders("F"))
            return self._first([path + suffix for path in paths for suffix in (".tbd", "")])
        return []

    def _library_paths(self, name: str) -> Iterator[str]:
        order = values_of(self._arguments, "search_dylibs_first")
        rounds = [SHARED_SUFFIXES, (".a",)] if order else [(*SHARED_SUFFIXES, ".a")]
        for suffixes in rounds:
            files = [name] if name.endswith(".o") else [f"lib{name}{suffix}" for suffix in suffixes]
            yield from (os.path.join(folder, file) for folder in self._folders("L") for file in files)

    def _folders(self, option: str) -> list[str]:
        usual = [] if values_of(self._arguments, "Z") else USUAL_FOLDERS[option]
        folders = values_of(self._arguments, option) + usual
        return [each for folder in folders for each in self._rooted(folder) or [folder]]

    def _rooted(self, path: str) -> list[str]:
        """An absolute path is looked for under each -syslibroot first."""
        roots = values_of(self._arguments, "syslibroot") if os.path.isabs(path) else []
        return list(filter(os.path.exists, (root.rstrip("/") + path for root in roots)))

    @staticmethod
    def _first(paths: list[str]) -> list[str]:
        return list(filter(os.path.isfile, paths))[:1]
