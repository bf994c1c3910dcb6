"""What a package's Cargo.toml says of a dependency. Source: the Cargo Book, "Specifying Dependencies"."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.files import MIB, read_limited
from keepmark.hosts import as_text
from keepmark.record.fingerprints import fingerprint_of

Table = dict[str, Any]
TEST_FOLDERS = ("tests", "examples", "benches")


class Use(NamedTuple):
    """How a crate's root may name a dependency."""

    statement: str | None  # None where no `cfg` can say when the dependency is there
    is_for_tests: bool = False
    named_by: str | None = None  # a source of another target of the package, which it may be there for


def use_of(name: str, rlib: str, root: str | None) -> Use:
    """`extern crate` is for where the edition is 2015 or unknown, since every edition takes it."""
    anywhere = f"extern crate {name} as _;"
    manifests = [each for folder in Path(root or "").absolute().parents if (each := _manifest(folder))]
    if not (root and manifests):
        return Use(anywhere)
    (folder, manifest), source = manifests[0], Path(root).absolute()
    with suppress(AttributeError, LookupError, TypeError):  # Cargo itself may never have read this file.
        edition = manifest["package"].get("edition", "2015")
        if isinstance(edition, dict):
            edition = next(
                (each["workspace"]["package"]["edition"] for _, each in manifests if "workspace" in each),
                "2015",
            )
        statement = anywhere if edition == "2015" else f"use {name} as _;"
        in_tests = source.relative_to(folder).parts[0] in TEST_FOLDERS
        is_script = source == folder / str(manifest["package"].get("build", "build.rs"))
        built = fingerprint_of(rlib)  # A library may have another name than its package.
        keys = {name, built.package.replace("-", "_") if built else name}
        usual = list(_conditions(manifest, "build-dependencies" if is_script else "dependencies", keys))
        for_tests = [] if usual and not in_tests else list(_conditions(manifest, "dev-dependencies", keys))
        ways = usual + [each if in_tests or each is None else ["test", *each] for each in for_tests]
        # Cargo gives a dependency to every target. A test that names it says nothing for a program, though.
        is_for_tests = in_tests or bool(for_tests)
        places = ("src/**", *(f"{each}/**" for each in TEST_FOLDERS)) if is_for_tests else ("src/bin/**",)
        others = [folder / "src/main.rs", *(one for each in places for one in folder.glob(f"{each}/*.rs"))]
        other = naming(name, sorted(str(each) for each in others if each != source and not is_script))
        return Use(_guarded(statement, ways), is_for_tests, other)
    return Use(anywhere)


def naming(crate: str, sources: Iterable[str]) -> str | None:
    """The first of these that names the crate."""
    mention = re.compile(rf"(?<!\w::)\b{crate}\s*::|\b(?:use|extern\s+crate)\s+(?:::)?{crate}\b")
    for path in sources:
        with suppress(OSError, KeepmarkError):
            if mention.search(re.sub(r"//.*", "", as_text(read_limited(path, "a source", 64 * MIB)))):
                return path
    return None


def _manifest(folder: Path) -> tuple[Path, Table] | None:
    import tomllib  # Few links need it.

    with suppress(OSError, KeepmarkError, ValueError):
        return folder, tomllib.loads(as_text(read_limited(str(folder / "Cargo.toml"), "a manifest", MIB)))
    return None


def _conditions(manifest: Table, kind: str, keys: set[str]) -> Iterator[list[str] | None]:
    """For each entry of the dependency, the `cfg` predicates that it needs. A target's triple has none."""
    for target, tables in [("", manifest), *manifest.get("target", {}).items()]:
        for key, entry in tables.get(kind, {}).items():
            if key.replace("-", "_") not in keys:
                continue
            is_optional = isinstance(entry, dict) and entry.get("optional")
            needs = [_enabling(manifest.get("features", {}), key)] if is_optional else []
            predicate = re.fullmatch(r"cfg\((.*)\)", target)
            yield [predicate[1], *needs] if predicate else None if target else needs


def _enabling(features: dict[str, list[str]], key: str) -> str:
    """An optional dependency is a feature of its own name, unless some feature asks for it with `dep:`."""
    names = [key]
    if any(f"dep:{key}" in each for each in features.values()):
        names = [
            name
            for name, values in features.items()
            if any(each == f"dep:{key}" or each.startswith(f"{key}/") for each in values)
        ]
    return _joined("any", [f'feature = "{each}"' for each in names])


def _guarded(statement: str, ways: list[list[str] | None]) -> str | None:
    if not ways or [] in ways:
        return statement
    if None in ways:
        return None
    return f"#[cfg({_joined('any', [_joined('all', each) for each in ways if each])})] {statement}"


def _joined(operator: str, predicates: list[str]) -> str:
    return predicates[0] if len(predicates) == 1 else f"{operator}({', '.join(predicates)})"
