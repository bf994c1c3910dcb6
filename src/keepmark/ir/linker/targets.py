"""Merging what describes the target: triple, data layout and module assembly."""

import re
from collections.abc import Sequence

from keepmark.ir.linker.problems import Problem, grouped
from keepmark.ir.module import Module

_APPLE_VERSION = re.compile(r"(?<=-apple-)([a-z]+)([0-9.]*)")
_ADDED_BY_UPGRADE = re.compile(r"i128:128|p27[0-2]:(?:32:32|64:64)|Fn32")  # by UpgradeDataLayoutString


def _family(triple: str) -> str:
    """Equal for triples that go together: ARM with Thumb, and any two releases of one Apple system."""
    triple = re.sub(r"\Athumb", "arm", re.sub(r"\Aarm64-", "aarch64-", triple))
    return _APPLE_VERSION.sub(lambda match: match[1].replace("macosx", "macos"), triple)


def _apple_release(triple: str) -> tuple[int, ...]:
    match = _APPLE_VERSION.search(triple)
    return tuple(int(part[:9]) for part in match[2].split(".") if part) if match else ()


def merge_triples(modules: Sequence[Module], problems: list[Problem]) -> str | None:
    stated = [(module.triple, module.name) for module in modules if module.triple]
    if not stated:
        return None
    family = _family(stated[0][0])
    chosen = max((triple for triple, _ in stated if _family(triple) == family), key=_apple_release)
    if any(_family(triple) != family for triple, _ in stated):
        message = f"the modules have different target triples; {chosen} is used"
        problems.append(Problem("warning", "triple-differs", "", message, grouped(stated), "--target"))
    return chosen


def merge_layouts(modules: Sequence[Module], problems: list[Problem]) -> str | None:
    stated = [(module.data_layout, module.name) for module in modules if module.data_layout]
    # LLVM adds today's alignments to the layout of old bitcode as it reads that, and not to that of old text.
    parts = [set(layout.split("-")) for layout, _ in stated]
    is_upgrade = any(module._dialect.is_from_llvm for module in modules) and all(
        _ADDED_BY_UPGRADE.fullmatch(part) for each in parts for part in each ^ parts[0]
    )
    if len(values := grouped(stated)) > 1 and not is_upgrade:
        message = "the modules have different data layouts; the first is used"
        problems.append(Problem("warning", "layout-differs", "", message, values))
    return stated[0][0] if stated else None


def merge_asm(modules: Sequence[Module]) -> list[str]:
    lines = []
    for module in modules:
        # The merged triple may be of the other instruction set, so each module's assembly names its own.
        if module.asm and (arm := re.match(r"arm(?!64)|thumb", module.triple or "")):
            lines += [".text", ".balign 4" if arm[0] == "arm" else ".balign 2", f".{arm[0]}"]
        lines += module.asm
    return lines
