"""Cargo's `.fingerprint` folder, which says what each file in `deps/` was built from.

Source: Cargo's core/compiler/fingerprint. It has a folder `PACKAGE-HASH` for each output `NAME-HASH`. The
format is Cargo's own and may change, so what cannot be read gives no answer.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FOLDER = ".fingerprint"


class Fingerprint(NamedTuple):
    path: Path  # of its description

    @property
    def package(self) -> str:
        return self.path.parent.name.rpartition("-")[0]

    @property
    def target(self) -> str:
        """Such as `lib-log`, `bin-app` or `test-bin-app`."""
        return self.path.stem


def is_profile(folder: Path) -> bool:
    """Whether it is one such as `target/debug`."""
    return (folder / FOLDER).is_dir()


def fingerprint_of(output: str | Path) -> Fingerprint | None:
    """Of a program or a library in `deps/` or `examples/`."""
    path = Path(output)
    _, dash, digest = path.stem.rpartition("-")
    found = path.parent.parent.glob(f"{FOLDER}/*-{digest}/*.json") if dash and digest.isalnum() else ()
    return next(map(Fingerprint, found), None)


class Dependencies:
    """The libraries that Cargo gave rustc for each library. A fingerprint lists them by theirs."""

    def __init__(self) -> None:
        self._by_rlib: dict[str, list[tuple[str, str]]] = {}
        self._rlibs: dict[Path, dict[str, Path]] = {}

    def of(self, rlib: str) -> list[tuple[str, str]]:
        """The name and the rlib of each."""
        if rlib not in self._by_rlib:
            self._by_rlib[rlib] = []
            with suppress(OSError, ValueError, LookupError, TypeError):
                own = fingerprint_of(rlib)
                listed = json.loads(own.path.read_text())["deps"] if own else []
                names = {each[3].to_bytes(8, "little").hex(): each[1] for each in listed}
                rlibs = self._by_stamp(Path(rlib).parent) if names else {}
                self._by_rlib[rlib] = [
                    (name, str(rlibs[each])) for each, name in names.items() if each in rlibs
                ]
        return self._by_rlib[rlib]

    def _by_stamp(self, deps: Path) -> dict[str, Path]:
        if deps not in self._rlibs:
            by_hash = {each.stem.rpartition("-")[2]: each for each in deps.glob("lib*.rlib")}
            self._rlibs[deps] = {
                stamp.read_text(): rlib
                for stamp in deps.parent.glob(f"{FOLDER}/*/lib-*")
                if not stamp.suffix and (rlib := by_hash.get(stamp.parent.name.rpartition("-")[2]))
            }
        return self._rlibs[deps]
