"""Finding and reading keepmark.toml."""

import os
import re
import reprlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from keepmark.errors import KeepmarkError

FILE_NAME = "keepmark.toml"
LISTS = ("require", "forbid", "allow")
TOTAL = "total"
MOST_KEY_PARTS = 100
DEEP_KEY = re.compile(rf"(?:^|[{{,])(?:[^=\n.,#{{]++\.){{{MOST_KEY_PARTS}}}", re.MULTILINE)
SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?) *([a-z]*)")
UNITS = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmg", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


class Policy(NamedTuple):
    path: str
    text: str
    require: list[str]
    forbid: list[str]
    allow: list[str]
    budget: dict[str, int]  # in bytes, for `total` or a memory region

    def line_of(self, key: str, entry: str) -> int | None:
        """Where an entry of a list, or a key of a table, is written."""
        start = re.search(rf"(?m)^[ \t\[]*{key}\b", self.text)
        written = re.compile(rf"""(?m)^[^#\n]*?(?<![\w*]){re.escape(entry)}["' \t=]""")
        found = start and written.search(self.text, start.start())
        return self.text.count("\n", 0, found.start()) + 1 if found else None


def find_policy(given: str | None) -> Policy | None:
    """The one that is given, or else the nearest in the working folder or above it."""
    if given:
        return read_policy(given)
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / FILE_NAME).is_file():
            return read_policy(os.path.relpath(folder / FILE_NAME))
    return None


def read_policy(path: str) -> Policy:
    import tomllib

    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        if DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of a key's length
            raise KeepmarkError(f"{path}: a key has more than {MOST_KEY_PARTS} parts")
        fields = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise KeepmarkError(f"{path}: not valid TOML: {error}") from error
    if unknown := [key for key in fields if key not in (*LISTS, "budget")]:
        raise KeepmarkError(f"{path}: {'; '.join(unknown_key(key, (*LISTS, 'budget')) for key in unknown)}")
    for key in LISTS:
        names = fields.setdefault(key, [])
        if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
            raise KeepmarkError(f'{path}: `{key}` must be a list of names, as in {key} = ["name"]')
    budget = fields.pop("budget", {})
    if not isinstance(budget, dict):
        raise KeepmarkError(f'{path}: `budget` must be a table, as in budget.total = "64 KiB"')
    if misplaced := next((key for key in LISTS if key in budget), None):
        raise KeepmarkError(f"{path}: `{misplaced}` stands under [budget]; move it above that line")
    return Policy(
        path, text, **fields, budget={key: _size(path, key, value) for key, value in budget.items()}
    )


def unknown_key(key: str, known: Collection[str], table: str = "") -> str:
    from difflib import get_close_matches

    near = get_close_matches(key, known, n=1)
    hint = f"did you mean `{near[0]}`?" if near else f"the keys are {', '.join(known)}"
    return f"unknown key {table + key!r} ({hint})"


def _size(path: str, key: str, value: object) -> int:
    found = SIZE.fullmatch(str(value).strip().lower()) if isinstance(value, str | int) else None
    if not found or found[2] not in UNITS:
        raise KeepmarkError(
            f'{path}: {"budget." + key!r} must be a size such as 4096 or "64 KiB", not {reprlib.repr(value)}'
        )
    return int(float(found[1]) * UNITS[found[2]])
