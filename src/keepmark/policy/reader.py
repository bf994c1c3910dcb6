"""Finding and reading keepmark.toml."""

import re
import reprlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

from keepmark.errors import KeepmarkError
from keepmark.files import MIB, read_limited
from keepmark.model.stack import StackPolicy
from keepmark.names import region_meant
from keepmark.policy.bans import BANS
from keepmark.policy.model import TOTAL, Allowance, Budgeted, Confinement, Percentage, Policy
from keepmark.query.items import LinkedImage
from keepmark.query.lookup import fits

LARGEST = 4 * MIB
MOST_KEY_PARTS = 100
DEEP_KEY = re.compile(rf"(?:^|[{{,])(?:[^=\n.,#{{]+\.){{{MOST_KEY_PARTS}}}", re.MULTILINE)
SIZE = re.compile(r"(0x[\da-f]{1,15}|\d{1,15}(?:\.\d{1,9})?) *([a-z]*)")
PERCENTAGE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) *%")
UNITS = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmg", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


def read_policy(path: str) -> Policy:
    import tomllib

    try:
        text = read_limited(path, "a policy", LARGEST).decode("utf-8-sig")
        if DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of a key's length
            raise KeepmarkError(f"{path}: a key has more than {MOST_KEY_PARTS} parts")
        fields = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise KeepmarkError(f"{path}: not valid TOML: {error}") from error
    try:
        return _policy(fields, Policy(path, text))
    except KeepmarkError as error:
        raise KeepmarkError(f"{path}: {error}") from error


def _policy(fields: dict[str, Any], empty: Policy) -> Policy:
    _refuse_unknown(fields, [*READERS, "image"])
    tables = _table("image", fields.pop("image", {}), '[image."boot.elf"]')
    images = {}
    for pattern, own in tables.items():
        if "image" in _table(f"image.{pattern}", own, '[image."boot.elf"]'):
            raise KeepmarkError(f"the table of image {pattern!r} cannot hold other images")
        header = re.search(rf"(?m)^[^#\n]*\bimage\b.*{re.escape(pattern)}", empty.text)
        images[pattern] = _policy(own, empty._replace(starts=(header.start() if header else 0,)))
    return empty._replace(image=images, **{key: READERS[key](key, value) for key, value in fields.items()})


def _names(key: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(name and isinstance(name, str) for name in value):
        raise KeepmarkError(f'`{key}` must be a list of names, as in {key} = ["name"]')
    return tuple(value)


def _bans(key: str, value: object) -> tuple[str, ...]:
    for name in (names := _names(key, value)):
        if name not in BANS:
            raise KeepmarkError(f"unknown ban {name!r} ({hint(name, BANS, 'bans')})")
    return names


def _switch(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise KeepmarkError(f"`{key}` must be true or false")
    return value


def _table(key: str, value: object, example: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise KeepmarkError(f"`{key}` must be a table, as in {example}")
    return value


def _allowances(key: str, value: object) -> tuple[Allowance, ...]:
    entries = value if isinstance(value, list) else [None]
    return tuple(
        _allowance(each) if isinstance(each, dict) else Allowance(_names(key, [each])[0]) for each in entries
    )


def _allowance(fields: dict[str, Any]) -> Allowance:
    _refuse_unknown(fields, Allowance._fields, "allow.")
    if not all(each and isinstance(each, str) for each in fields.values()):
        raise KeepmarkError(f"each value in an entry of `allow` must be text, unlike {reprlib.repr(fields)}")
    if "reason" not in fields or len(fields) == 1:
        raise KeepmarkError(
            "an entry of `allow` needs a `reason`, and a `name`, `code`, `file` or `section`: "
            + reprlib.repr(fields)
        )
    return Allowance(**fields)


def _confinements(key: str, value: object) -> tuple[Confinement, ...]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise KeepmarkError(f"`{key}` must be a list of tables, each under [[{key}]]")
    for entry in value:
        _refuse_unknown(entry, Confinement._fields, f"{key}.")
        if missing := next((field for field in Confinement._fields if not entry.get(field)), None):
            raise KeepmarkError(f"each [[{key}]] needs `{missing}`, a list that is not empty")
    return tuple(
        Confinement(*(_names(field, each[field]) for field in Confinement._fields)) for each in value
    )


def _amounts(key: str, value: object) -> dict[str, Any]:
    table = _table(key, value, f'{key}.total = "64 KiB"')
    if misplaced := next((each for each in READERS if each in table and each != "stack"), None):
        raise KeepmarkError(f"`{misplaced}` stands under [{key}]; move it above that line")
    return table


def _budgets(key: str, value: object) -> dict[Budgeted, int | Percentage]:
    given: list[tuple[str, Budgeted, object]] = []
    for name, entry in _amounts(key, value).items():
        if not isinstance(entry, dict):
            given.append((f"{key}.{name}", Budgeted(name), entry))
            continue
        _refuse_unknown([name], ("directory", "archive"), f"{key}.")
        for part, amounts in entry.items():
            if not part or amounts == {}:
                raise KeepmarkError(f'an entry of `{key}.{name}` needs a name and a size, as in "net" = 4096')
            is_split = isinstance(amounts, dict)
            for region, amount in amounts.items() if is_split else [(TOTAL, amounts)]:
                path = f"{key}.{name}.{part}" + f".{region}" * is_split
                given.append((path, Budgeted(region, name, part), amount))
    for path, what, amount in given:
        if what.region.lower() == TOTAL and PERCENTAGE.fullmatch(str(amount).strip()):
            raise KeepmarkError(f'{path!r} cannot be a share; only a region can, as in FLASH = "90%"')
    return {what: amount_of(path, amount) for path, what, amount in given}


def amount_of(key: str, value: object) -> int | Percentage:
    share = PERCENTAGE.fullmatch(str(value).strip())
    return Percentage(float(share[1])) if share else size_of(key, value)


def size_of(key: str, value: object) -> int:
    found = SIZE.fullmatch(str(value).strip().lower()) if isinstance(value, str | int) else None
    if not found or found[2] not in UNITS:
        raise KeepmarkError(f'{key!r} must be a size such as 4096 or "64 KiB", not {reprlib.repr(value)}')
    return int((int(found[1], 16) if "x" in found[1] else float(found[1])) * UNITS[found[2]])


def _depth(key: str, value: object) -> int:
    if type(value) is not int or value < 1:
        raise KeepmarkError(f"{key!r} must be a whole number from 1 up, not {reprlib.repr(value)}")
    return value


def _stack(key: str, value: object) -> StackPolicy:
    fields = _table(key, value, f"{key}.budget.main = 512")
    _refuse_unknown(fields, StackPolicy._fields, f"{key}.")

    def by_function(field: str, read: Callable[[str, object], Any], example: str) -> dict[str, Any]:
        table = _table(f"{key}.{field}", fields.get(field, {}), f"{key}.{field}.NAME = {example}")
        return {name: read(f"{key}.{field}.{name}", each) for name, each in table.items()}

    return StackPolicy(
        by_function("budget", size_of, "512"),
        by_function("calls", _names, '["on_byte"]'),
        by_function("recursion", _depth, "8"),
        by_function("frame", size_of, "256"),
        _names(f"{key}.tasks", fields.get("tasks", [])),
        _names(f"{key}.handlers", fields.get("handlers", [])),
        size_of(f"{key}.context", fields["context"]) if "context" in fields else None,
        _switch(f"{key}.self_contained", fields["self_contained"]) if "self_contained" in fields else None,
    )


# For each key, what turns its value into the field of `Policy` that has its name.
READERS: dict[str, Callable[[str, object], Any]] = {
    "require": _names,
    "forbid": _names,
    "exports": _names,
    "handlers": _names,
    "ban": _bans,
    "strict": _switch,
    "allow": _allowances,
    "confine": _confinements,
    "vendor": _names,
    "budget": _budgets,
    "stack": _stack,
}


def _refuse_unknown(fields: Collection[str], known: Collection[str], table: str = "") -> None:
    if unknown := [key for key in fields if key not in known]:
        raise KeepmarkError("; ".join(f"unknown key {table + key!r} ({hint(key, known)})" for key in unknown))


def hint(word: str, known: Collection[str], kind: str = "keys") -> str:
    from difflib import get_close_matches

    near = get_close_matches(word, known, n=1)
    return f"did you mean `{near[0]}`?" if near else f"the {kind} are {', '.join(known)}"


def refuse_unknown_codes(policy: Policy, codes: Collection[str]) -> None:
    for entry in (entry for table in (policy, *policy.image.values()) for entry in table.allow):
        if entry.code and not fits(entry.code, *codes):
            cause = f"unknown code {entry.code!r} in `allow` ({hint(entry.code, codes, 'codes')})"
            raise KeepmarkError(f"{policy.path}: {cause}")


def refuse_unknown_regions(policy: Policy, images: Sequence[LinkedImage]) -> None:
    """A limit on a region that none of its images has would never fail."""
    for pattern, table in (("*", policy), *policy.image.items()):
        if not (own := [each for each in images if policy.is_about(pattern, each.names)]):
            continue
        is_lone = any(each.is_lone for each in own)
        regions = list(dict.fromkeys(region.name for each in own for region in each.regions))
        declared = [each.name for image in own for each in image.regions if each.length is not None]
        for name in (name for each in table.confine for name in each.regions):
            if name.lower() not in map(str.lower, declared):
                lack = (
                    "an image shows its regions only with `--script` or `--map`"
                    if is_lone
                    else "the script has no MEMORY"
                )
                remark = hint(name, declared, "regions") if declared else lack
                raise KeepmarkError(f"{policy.path}: unknown region {name!r} in `confine` ({remark})")
        for name in (each.region for each in table.budget):
            if not region_meant(name, known := [TOTAL, *regions]):
                raise KeepmarkError(
                    f"{policy.path}: unknown key 'budget.{name}' ({hint(name, known)}): "
                    "a budget is `total`, or a MEMORY region of the script"
                    + " in `--script` or `--map`"
                    * is_lone
                )
