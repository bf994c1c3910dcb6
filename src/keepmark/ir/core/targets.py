"""The attributes that choose a function's processor and features.

LLVM takes any string as an attribute, and ignores those that it does not know. So the compiler's options
that users type, such as `thumb`, are turned into what the back end reads, and names are checked.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from keepmark.ir.errors import IRError
from keepmark.ir.syntax.dialect import NEWEST_RELEASE, Dialect
from keepmark.ir.syntax.keywords import is_bad_value

READ_BY_BACK_END = CPU, TUNING, FEATURES = "target-cpu", "tune-cpu", "target-features"

_OLDER_RELEASE = 14  # The table has the names of this release, and of the newest.
TRIPLES = {
    "x86_64": r"x86_64|amd64|i[3-6]86",
    "aarch64": r"aarch64|arm64",
    "arm": r"arm|thumb",
    "riscv64": r"riscv",
    "powerpc64": r"powerpc|ppc",
    "s390x": r"s390x|systemz",
    "wasm32": r"wasm",
    "loongarch64": r"loongarch",
    **{name: name for name in ("mips", "avr", "msp430", "hexagon", "sparc", "bpf", "xtensa")},
}
_THUMB_ONLY = re.compile(r"(?:arm|thumb)(?:eb)?v(?:6s?m|7e?m|8m|8\.1m)")
_THUMB_ONLY_CPU = re.compile(r"cortex-m|sc\d00|star-mc")
_ONLY_32_BITS = re.compile(
    r"i[3-6]86|pentium.*|prescott|yonah|lakemont|geode|k6.*|c3(?:-2)?|winchip.*|athlon(?:-(?:4|mp|tbird|xp))?"
)
_SWITCHES = {
    "thumb": "+thumb-mode",
    "no-thumb": "-thumb-mode",
    "arm": "-thumb-mode",
    "long-calls": "+long-calls",
    "no-long-calls": "-long-calls",
}
_RENAMED = {"cpu": CPU, "mcpu": CPU, "tune": TUNING, "mtune": TUNING, "features": FEATURES}
# The driver expands each of these into many features, by tables that the back end does not have.
_DRIVER_OPTIONS = ("arch", "march", "fpu", "mfpu")
_LATER_FRAME_POINTERS = {"reserved": 19, "non-leaf-no-reserve": 22}
# The back end reads these features as attributes too.
_ALSO_ATTRIBUTES = ("mips16", "micromips", "backchain")


def switched_feature(key: str) -> str | None:
    """The `+feature` or `-feature` that an option such as `thumb` stands for."""
    return key if key[:1] in ("+", "-") and key[1:2].isalnum() else _SWITCHES.get(key)


def as_llvm_reads(key: str, value: str | None) -> tuple[str, str] | None:
    """The attribute that a compiler's option stands for. A value for `FEATURES` adds to those there."""
    if value is None:
        return (FEATURES, feature) if (feature := switched_feature(key)) else None
    return (_RENAMED[key], value) if key in _RENAMED else None


def check(dialect: Dialect, key: str, value: str | None) -> None:
    """Refuse a string attribute that is meant for the back end, and that the back end would ignore."""
    case = (dialect.triple, vars(dialect).get("version"), key, value)
    if case not in dialect.accepted_attributes:
        _check(dialect, key, value)
        dialect.accepted_attributes.add(case)


def _check(dialect: Dialect, key: str, value: str | None) -> None:
    if is_bad_value(key, value):
        raise IRError(f"the attribute {key} cannot be {value}")
    if key == "frame-pointer":
        dialect.require(_LATER_FRAME_POINTERS.get(value or "", 0), f"{key}={value}")
    if key == CPU and dialect.triple.startswith(("x86_64", "amd64")) and _ONLY_32_BITS.fullmatch(value or ""):
        raise IRError(f"{value} cannot run the 64-bit code of {dialect.triple}")
    if key in (CPU, TUNING):
        _check_name(dialect, "processor", value or "")
    elif key == FEATURES:
        for word in filter(None, (value or "").split(",")):
            if word[0] not in "+-":
                raise IRError(f"a target feature starts with + or -: write +{word}")
            if word == "-thumb-mode" and _THUMB_ONLY.match(dialect.triple):
                raise IRError(f"{dialect.triple} can only run Thumb code")
            _check_name(dialect, "feature", word[1:])
    elif key in _DRIVER_OPTIONS and value:
        raise IRError(f"LLVM ignores the attribute {key}: set {CPU}, or single features")
    elif value is None and key not in _ALSO_ATTRIBUTES:
        name = key.removeprefix("no-")
        if name in _names(dialect.triple, "feature"):
            feature = ("+" if name == key else "-") + name
            raise IRError(f'LLVM ignores the attribute {key}: write {feature}, or "{key}" for a plain string')


def check_mode(dialect: Dialect, cpu: str, is_thumb: bool | None) -> None:
    """`is_thumb` is what the function's features say, if anything."""
    if is_thumb is None:
        is_thumb = dialect.triple.startswith("thumb") or bool(_THUMB_ONLY.match(dialect.triple))
    if _THUMB_ONLY_CPU.match(cpu) and dialect.triple and not is_thumb:
        raise IRError(f"{cpu} can only run Thumb code: add thumb too")


def _check_name(dialect: Dialect, kind: str, name: str) -> None:
    known = _names(dialect.triple, kind)
    if not known or known.get(name, 0) is None or (version := dialect.version or 0) > NEWEST_RELEASE:
        return
    # Between the two releases of the table, a name that either of them knows may be right.
    release = _OLDER_RELEASE if version and version <= _OLDER_RELEASE else version
    if name in known and (release not in (_OLDER_RELEASE, NEWEST_RELEASE) or known[name] == release):
        return
    if re.search(rf'[",][+-]?{re.escape(name)}[",]', dialect.attribute_groups):  # Its compiler wrote it.
        return
    from difflib import get_close_matches

    close = "".join(f"; is it {each}?" for each in get_close_matches(name, set(known) - {name}, 1, 0.8))
    llvm = f"LLVM {version}" if version else "LLVM"
    raise IRError(f"{llvm} has no {kind} {name!r} for {dialect.triple}{close}")


@cache
def _names(triple: str, kind: str) -> dict[str, int | None]:
    """Each name, with the one release of the table that knows it, or None if both do."""
    target = next((name for name, pattern in TRIPLES.items() if re.match(pattern, triple)), None)
    with open(os.path.join(os.path.dirname(__file__), "target_names.txt"), encoding="ascii") as lines:
        words = next((line.split()[2:] for line in lines if line.startswith(f"{target} {kind} ")), [])
    return {name: int(only) if only else None for name, _, only in (word.partition(":") for word in words)}


def shared_features(lists: Sequence[str]) -> str:
    """The features for new code, beside functions that have these lists.

    A function with a `target` attribute may run only where its own features exist. So a feature is on only if
    all have it. It is off if half of them say so, since then the compile's options did.
    """
    kinds, counts = Counter(lists), Counter[str]()
    if len(kinds) == 1:
        return lists[0]
    for text, number in kinds.items():
        counts.update(dict.fromkeys(filter(None, text.split(",")), number))
    enabled = [word for word, count in counts.items() if word[0] == "+" and count == len(lists)]
    disabled = [word for word, count in counts.items() if word[0] == "-" and 2 * count >= len(lists)]
    return ",".join(enabled + disabled)
