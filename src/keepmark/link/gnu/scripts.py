"""Finding and reading the scripts that a command line names, as the linker's own search does."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from keepmark.errors import KeepmarkError
from keepmark.link.arguments import Argument, last_value, values_of
from keepmark.link.script.model import Script
from keepmark.link.script.parser import RAW_FORMATS, Parser
from keepmark.link.script.sources import Role, Source, parse_scripts

MAX_SCRIPT_BYTES = 64 << 20
FORMAT_OR_INCLUDE = re.compile(
    r'/\*.*?\*/|(?P<format>\bOUTPUT_FORMAT\s*\([^)]*\))|\bINCLUDE\s+(?P<name>"[^"]*"|[^\s(){};,"]+)',
    re.DOTALL,
)


class SearchPath:
    """The working folder, then those of -L and SEARCH_DIR."""

    def __init__(self, sysroot: str = "") -> None:
        self.sysroot = sysroot
        self.folders: list[str] = []

    def rooted(self, path: str) -> str:
        for marker in ("=", "$SYSROOT"):
            if path.startswith(marker):
                return self.sysroot + path.removeprefix(marker)
        return path

    def find(self, name: str, *more_folders: str) -> str | None:
        folders = ["", *self.folders, *map(self.rooted, more_folders)]
        return next(filter(os.path.isfile, (os.path.join(each, self.rooted(name)) for each in folders)), None)

    def source(self, role: Role, name: str, *more_folders: str) -> Source:
        path = self.find(name, *more_folders)
        if path is None:
            raise KeepmarkError(f"{name}: cannot find the script")
        if os.path.getsize(path) > MAX_SCRIPT_BYTES:
            raise KeepmarkError(f"{path}: not an object, and too large for a script")
        return Source(role, name, path, os.fsdecode(Path(path).read_bytes()))


class ScriptFile:
    """One script and those that it includes. Reading it adds its SEARCH_DIRs to the search path."""

    def __init__(self, source: Source, search: SearchPath) -> None:
        self.sources = [source]

        def include(name: str) -> tuple[str, str]:
            self.sources.append(search.source(Role.INCLUDED, name, *self.script.search_folders))
            return self.sources[-1].path, self.sources[-1].text

        if "INCLUDE" in source.text:
            self.script = Script()
            Parser(self.script, include).read(source.path, source.text)
        else:  # a build's links share few scripts, and a worker remembers them
            self.script = parse_scripts([source])
        search.folders += map(search.rooted, self.script.search_folders)

    def without_output_format(self) -> str:
        """Its text, with included scripts in place."""
        included = {each.name: each.text for each in self.sources[1:]}

        def replacement(found: re.Match[str]) -> str:
            if found["name"] and (text := included.get(found["name"].strip('"'))) is not None:
                return FORMAT_OR_INCLUDE.sub(replacement, text) + "\n"
            return "" if found["format"] else found[0]

        return FORMAT_OR_INCLUDE.sub(replacement, self.sources[0].text)


class MainScripts:
    """Those of -T or -dT, by their place on the command line, and the search path that they leave."""

    def __init__(self, arguments: Sequence[Argument], linker: str) -> None:
        self._arguments = arguments
        self.search = search = SearchPath(last_value(arguments, "sysroot"))
        self.files: dict[int, ScriptFile] = {}
        option = "script" if values_of(arguments, "script") else "default-script"
        # GNU ld reads a -T script as it meets the option. Other linkers first gather every -L.
        in_turn = list(enumerate(arguments))
        if linker != "bfd" or option != "script":
            in_turn.sort(key=lambda each: each[1].name != "library-path")
        for place, (name, value, _) in in_turn:
            if name == "library-path":
                search.folders.append(search.rooted(value))
            elif name == option:
                self.files[place] = ScriptFile(search.source(Role.MAIN, value), search)

    @property
    def output_file(self) -> str | None:
        """What OUTPUT names. It counts if there is no -o."""
        return next(filter(None, (each.script.output_file for each in self.files.values())), None)

    def for_private_link(self, folder: str, growth: Mapping[str, int | None]) -> list[Argument]:
        """The arguments, with copies in `folder` of the scripts that ask for a raw image.

        Regions are made larger by their `growth`, in copies likewise.
        """
        arguments = list(self._arguments)
        for place, file in self.files.items():
            if file.script.output_format in RAW_FORMATS or any(
                each.name in growth for each in file.script.regions
            ):
                path = os.path.join(folder, f"script-{place}.ld")
                Path(path).write_bytes(os.fsencode(_grown(file.without_output_format(), growth)))
                home = os.path.dirname(file.sources[0].path) or "."  # where its INPUTs may lie
                arguments[place] = Argument("script", path, ("-T", path))
                arguments.append(Argument("library-path", home, ("-L", home)))
        return arguments


def _grown(text: str, growth: Mapping[str, int | None]) -> str:
    for name, more in growth.items():
        length = (
            rf'\b{re.escape(name)}"?\s*(?:\([^)]*\))?\s*:\s*(?:ORIGIN|org|o)\s*=.*?\b(?:LENGTH|len|l)\s*='
        )
        text = re.sub(length, rf"\g<0> {more or 0} + ", text, flags=re.DOTALL)
    return text
