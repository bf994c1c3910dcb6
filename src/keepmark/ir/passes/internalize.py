"""`internalize`: every definition that is not exported becomes internal, and so can go if unused."""

import re
from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.core.values import Global
from keepmark.ir.matching import Symbols
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report
from keepmark.ir.syntax.keywords import words

_NEEDED_BY_CODE_GENERATION = words(
    "__stack_chk_fail __stack_chk_guard __ssp_canary_word memcpy memmove memset memcmp bcmp"
)


def names_in_assembly(module: Module) -> set[str]:
    """Every word of the module's assembly, also without the underscore that some targets put in front."""
    names = re.findall(r"[\w.$]+", "\n".join(module.asm))
    return {*names, *(name.removeprefix("_") for name in names)}


@dataclass(frozen=True)
class Internalize:
    name: ClassVar[str] = "internalize"
    exports: tuple[str, ...] = ()
    """Names or globs. With none, `main` is exported."""

    def apply(self, module: Module, report: Report) -> None:
        needed = Symbols(module.globals).matching_any(self.exports or ["main"])
        needed.update(module.used, _NEEDED_BY_CODE_GENERATION, names_in_assembly(module))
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
                is_old = (module.llvm_version or 13) < 13
                module.comdats[group] = "noduplicates" if is_old else "nodeduplicate"


def _stays_visible(value: Global, needed: set[str]) -> bool:
    return not value.is_local and (
        not value.is_definition
        or value.linkage in ("available_externally", "appending")
        or value.name in needed
        or value.name.startswith("llvm.")
        or value._entity.clause("dll") == "dllexport"
        or bool(value._entity.clause("externally_initialized"))
    )
