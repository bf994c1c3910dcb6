"""`internalize`: every definition that is not exported becomes internal, and so can go if unused."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import ClassVar

from keepmark.ir.module import Module
from keepmark.ir.passes.protocol import Report
from keepmark.ir.values import Global

__all__ = ["Internalize", "matching"]

_NEEDED_BY_CODE_GENERATION = ("__stack_chk_fail", "__stack_chk_guard", "__ssp_canary_word")
_ASM_NAME = re.compile(r"[\w.$]+")


def matching(module: Module, patterns: Iterable[str]) -> set[str]:
    """The globals that these name: each pattern exactly, or else as a glob."""
    names = set()
    for pattern in patterns:
        if module.find(pattern):
            names.add(pattern)
        elif re.search(r"[*?[]", pattern):
            names.update(name for name in module.globals if fnmatchcase(name, pattern))
    return names


@dataclass(frozen=True)
class Internalize:
    name: ClassVar[str] = "internalize"
    exports: tuple[str, ...] = ()
    """Names or globs. With none, `main` is exported."""

    def apply(self, module: Module, report: Report) -> None:
        in_asm = _ASM_NAME.findall("\n".join(module.asm))
        needed = matching(module, self.exports or ["main"]).union(
            module.used, _NEEDED_BY_CODE_GENERATION, in_asm, (name.removeprefix("_") for name in in_asm)
        )
        groups: dict[str | Global, list[Global]] = {}
        for value in module.globals.values():
            groups.setdefault(value.effective_comdat or value, []).append(value)
        for group, members in groups.items():
            # The linker takes or leaves a comdat whole, so one member that stays visible holds the rest.
            if any(_stays_visible(member, needed) for member in members):
                continue
            for member in members:
                if not member.is_local:
                    member.linkage = "internal"
                    report(member.name, "became internal")
            if isinstance(group, str) and len(members) == 1:
                members[0].comdat = None
            elif isinstance(group, str) and not (module.triple or "").startswith("wasm"):
                is_old = (module.dialect.version or 13) < 13
                module.comdats[group] = "noduplicates" if is_old else "nodeduplicate"


def _stays_visible(value: Global, needed: set[str]) -> bool:
    return not value.is_local and (
        not value.is_definition
        or value.linkage in ("available_externally", "appending")
        or value.name in needed
        or value.name.startswith("llvm.")
        or value.clause("dll") == "dllexport"
        or value.clause("externally_initialized") is not None
    )
