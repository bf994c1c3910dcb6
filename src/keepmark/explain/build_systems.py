"""Options, in the words of the build system that a project uses."""

import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from keepmark.explain.conventions import conventions_of
from keepmark.explain.makefiles import NAMES, compile_variable, link_variable
from keepmark.hosts import as_text
from keepmark.model.fixes import Change, CompileOption, Hint, LinkOption
from keepmark.query.symtab import Symtab


def way_to_link_whole(symtab: Symtab, archive: str) -> Change:
    if any(each.is_rustcs for each in symtab.record.files):  # Only rustc can put options around an archive.
        return Hint("in build.rs, link the C library with `cargo:rustc-link-lib=static:+whole-archive=NAME`")
    change = conventions_of(symtab).whole_archive(archive)
    advice = _in_its_terms(Path(symtab.record.directory), archive) or change.clause
    members = {number for number, each in enumerate(symtab.record.files) if each.path == archive}
    if again := conventions_of(symtab).passed_archives(members):
        advice += f", and name `{shlex.join(again)}` again after it"
    if isinstance(change, LinkOption):
        return change._replace(words=(*change.words, *again), advice=advice)
    return Hint(advice)


def _in_its_terms(folder: Path, archive: str) -> str | None:
    target, system = _target(archive, folder), _build_system(folder)
    if "bazel-out" in Path(archive).parts:
        return f"set `alwayslink = True` on the Bazel target `{target}`"
    if system == "Meson":
        return f"in meson.build, put the library `{target}` in `link_whole:`, in place of `link_with:`"
    if system == "CMake":
        return (
            f"in CMake, write `$<LINK_LIBRARY:WHOLE_ARCHIVE,{target}>` wherever `target_link_libraries` "
            f"names it, or add `$<TARGET_OBJECTS:{target}>` to the program's sources"
        )
    return None


def in_build_terms(symtab: Symtab, option: LinkOption | CompileOption) -> str | None:
    """The line to add to the build's own files. None if the build is unknown, or a word must be replaced."""
    record, words, folder = symtab.record, option.words, Path(symtab.record.directory)
    system = "Cargo" if any(each.is_rustcs for each in record.files) else _build_system(folder)
    plain, quoted = shlex.join(words), " ".join(map(json.dumps, words))
    listed = ", ".join(map(repr, words))
    if isinstance(option, CompileOption):
        source = os.path.basename(option.source)
        variable = compile_variable(folder, source) if system == "Make" else None
        lines = {
            "CMake": f"set_property(SOURCE {source} APPEND PROPERTY COMPILE_OPTIONS {quoted})",
            "Meson": f"move {source} to a static_library() with c_args: [{listed}]",
            "Make": variable and f"{Path(source).stem}.o: {variable} += {plain}",
        }
    else:
        is_library = words[0].startswith("-l") or not words[0].startswith(("-", "/"))
        variable = link_variable(folder, is_library) if system == "Make" else None
        lines = {
            "CMake": _in_cmake(_target(record.image_path, folder), words),
            "Meson": f"link_args: [{listed}]",
            "Make": variable and f"{variable} += {plain.replace('$', '$$')}",
            "Cargo": " ".join(f"println!({json.dumps(f'cargo:rustc-link-arg={each}')});" for each in words),
        }
    is_added = isinstance(option, CompileOption) or option.replace is None
    return f"in {system}: {lines[system]}" if lines.get(system) and is_added else None


def _in_cmake(target: str, words: tuple[str, ...]) -> str | None:
    """`target_link_libraries` has two signatures, which a target may not mix. Its property suits both."""
    if words[0].startswith("-l"):
        return (
            f"set_property(TARGET {target} APPEND PROPERTY LINK_LIBRARIES {' '.join(map(json.dumps, words))})"
        )
    if not words[0].startswith(("-", "/")):  # CMake would take the path of an archive for a library's name.
        return None
    # CMake drops an option that it has seen before, such as a second `-Xlinker`.
    option = words[0] if len(words) == 1 else f"SHELL:{shlex.join(words)}"
    return f"target_link_options({target} PRIVATE {json.dumps(option)})"


def _cmake_target(name: str, folder: Path) -> str | None:
    """`OUTPUT_NAME` gives a file another name than its target's, which only the generated rules show."""
    tree = next((each for each in (folder, *folder.parents) if (each / "CMakeCache.txt").is_file()), None)
    rule = re.compile(rf"(?m)(?:^build ([^\s/]+): phony|([^\s/]+)\.dir/build:) (?:\S*/)?{re.escape(name)}$")
    with suppress(OSError):
        listed = (tree / "CMakeFiles/TargetDirectories.txt").read_text().splitlines() if tree else []
        for rules in [tree / "build.ninja", *(Path(each, "build.make") for each in listed)] if tree else ():
            found = rule.findall(as_text(rules.read_bytes())) if rules.is_file() else []
            targets = {Path(each).stem for each in listed}.intersection(map("".join, found))
            if len(targets) == 1:
                return targets.pop()
    return None


def _target(path: str, folder: Path) -> str:
    name = os.path.basename(path)
    if target := _cmake_target(name, folder):
        return target
    library = re.fullmatch(r"(?:lib)?(.+?)(\.pic)?\.(a|lib|dylib|dll|so[\d.]*)", name)
    return library[1] if library else name.removesuffix(".exe")


def _build_system(folder: Path) -> str:
    """From the files in the folder where the link ran."""
    if (folder / "meson-info").is_dir():
        return "Meson"
    if any((each / "CMakeCache.txt").is_file() for each in (folder, *folder.parents)):
        return "CMake"
    return "Make" if any((folder / name).is_file() for name in NAMES) else ""
