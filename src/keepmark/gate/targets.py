"""What a build system itself says of an image that a build has left alone. Make and SCons keep no list."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_TARGET_FOLDER = re.compile(r".*/(?:CMakeFiles/[^/]+\.dir|[^/]+\.p)(?=/)")


def removed_target(image: str, inputs: Iterable[str]) -> str | None:
    """The CMake target that the image has objects from, and that the project no longer has.

    Source: CMake's cmGlobalGenerator.cxx, which lists the folder of each target whenever it configures.
    """
    if not (tree := _tree_with(image, "CMakeFiles/TargetDirectories.txt")):
        return None
    current = _target_folders(tree)
    folders = (re.match(r".*/CMakeFiles/([^/]+)\.dir(?=/)", os.path.realpath(each)) for each in inputs)
    gone = (
        each for each in folders if each and Path(each[0]).is_relative_to(tree) and each[0] not in current
    )
    # A tree that was moved since it was configured lists only its former folders.
    is_in_place = any(Path(each).is_relative_to(tree) for each in current)
    return next((each[1] for each in gone if is_in_place), None)


def is_unlisted(image: str, inputs: Iterable[str]) -> bool:
    """Whether CMake or Meson linked it from a target's objects, and its rules no longer have that name."""
    name = os.path.basename(image)
    folders = {Path(found[0]) for each in inputs if (found := _TARGET_FOLDER.match(os.path.realpath(each)))}
    if tree := _tree_with(image, "build.ninja"):
        rules = [tree / "build.ninja", *tree.glob("CMakeFiles/impl-*.ninja")]
    else:  # An object library's rules have no link.
        rules = [each / "build.make" for each in folders if (each / "link.txt").is_file()]
    if not (folders and rules and re.fullmatch(r"[\w.+-]+", name, re.ASCII)):
        return False
    output = re.compile(
        rb"(?m)^(?:build )?[^:\n]*(?<![\w.+-])%s(?: [^:\n]*)?:(?! phony)" % re.escape(name.encode())
    )
    with suppress(OSError):
        return not any(output.search(each.read_bytes()) for each in rules)
    return False


def is_up_to_date(image: str) -> bool:
    """Whether Ninja has the image as a target, and nothing to do for it. `-n` runs no command."""
    if not ((tree := _tree_with(image, "build.ninja")) and shutil.which("ninja")):
        return False
    target = os.path.relpath(os.path.realpath(image), tree)
    answer = subprocess.run(["ninja", "-n", "--", target], cwd=tree, capture_output=True, check=False)
    return b"no work to do" in answer.stdout


def _tree_with(image: str, name: str) -> Path | None:
    return next((each for each in Path(image).resolve().parents if (each / name).is_file()), None)


def _target_folders(tree: Path) -> frozenset[str]:
    with suppress(OSError):
        listed = (tree / "CMakeFiles/TargetDirectories.txt").read_bytes().splitlines()
        return frozenset(os.path.realpath(os.fsdecode(each)) for each in listed)
    return frozenset()


def has_target_folder(program: str) -> bool:
    """Whether CMake or Meson keeps the objects of a target of this name beside it."""
    path = Path(program)
    stem = path.name.partition(".")[0]
    folders = (f"{path.name}.p", f"CMakeFiles/{stem}.dir", f"CMakeFiles/{stem.removeprefix('lib')}.dir")
    return any((path.parent / each).is_dir() for each in folders)
