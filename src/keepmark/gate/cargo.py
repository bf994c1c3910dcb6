"""Cargo's output folder, which keeps every program that it ever linked under a name with a hash.

Source: the Cargo book, Build Cache. The current program is also linked into the folder above, with no hash.
"""

import filecmp
import re
from pathlib import Path

from keepmark.record.fingerprints import fingerprint_of, is_profile

HASHED = re.compile(r"(.+)-([0-9a-f]{16})(\.\w+)?")


def published_as(image: str) -> str | None:
    """The name that users know a program in `deps/` by, if it is the current one of that name."""
    path, found = Path(image), HASHED.fullmatch(Path(image).name)
    if not (found and is_profile(path.parent.parent)):
        return None
    folder = path.parent.parent if path.parent.name == "deps" else path.parent
    names = (stem + (found[3] or "") for stem in (found[1], found[1].replace("_", "-")))
    copies = (folder / name for name in names if (folder / name).is_file())
    return next((str(each) for each in copies if path.exists() and filecmp.cmp(each, path)), None)


def why_superseded(image: str) -> str | None:
    """What shows that Cargo has since built the same target under another hash."""
    path, found = Path(image), HASHED.fullmatch(Path(image).name)
    if not (found and (target := _target(path))) or published_as(image):
        return None
    others = (
        each for each in path.parent.glob(f"{found[1]}-*{found[3] or ''}") if HASHED.fullmatch(each.name)
    )
    for other in (each for each in others if each.suffix == path.suffix and _target(each) == target):
        if published_as(str(other)) or other.stat().st_mtime_ns > path.stat().st_mtime_ns:
            return f"Cargo has replaced it with {other.name}"
    return None


def _target(image: Path) -> str | None:
    """Such as `bin-app` or `test-bin-app`: a program and its unit tests have one name, and differ in this.

    The package comes first, since each of a workspace's may have a test of one name.
    """
    built = fingerprint_of(image)
    return built and f"{built.package}/{built.target}"


def output_folder(program: str, is_testing: bool) -> Path | None:
    """The `deps/` of Cargo's that this current program came from. Tests count only for a build of tests."""
    path = Path(program)
    if HASHED.fullmatch(path.name):
        is_test = (_target(path) or "").partition("/")[2].startswith("test-")
        return path.parent if is_testing and is_test and not why_superseded(program) else None
    profile = next(filter(is_profile, path.parents[:2]), None)
    is_published = path.parent.name != "deps" and path.with_suffix(".d").is_file()
    return profile / "deps" if profile and is_published else None
