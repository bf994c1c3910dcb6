"""`internalize`: every definition that is not exported becomes internal, and so can go if unused."""

from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.core.values import Global
from keepmark.ir.matching import Symbols
from keepmark.ir.module import Module
from keepmark.ir.passes.preserved import companions, preserved_names
from keepmark.ir.protocol import Report
from keepmark.ir.syntax.keywords import LINKONCE_LINKAGES


@dataclass(frozen=True)
class Internalize:
    name: ClassVar[str] = "internalize"
    exports: tuple[str, ...] = ()
    """Names or globs. With none, `main` is exported."""

    def apply(self, module: Module, report: Report) -> None:
        needed = Symbols(module.globals).matching_any(self.exports or ["main"])
        needed |= preserved_names(module)
        needed |= companions(module.globals, needed)
        for value in filter(None, map(module.find, needed)):
            if value.linkage in LINKONCE_LINKAGES:  # As in LTO, or the next optimiser would drop it.
                value.linkage = value.linkage.replace("linkonce", "weak")
        groups: dict[str | Global, list[Global]] = {}
        for value in module.globals.values():
            groups.setdefault(value.effective_comdat or value, []).append(value)
        for group, members in groups.items():
            # The linker takes or leaves a comdat whole, so one member that stays visible holds the rest.
            if any(_stays_visible(member, needed) for member in members):
                continue
            for member in members:
                if not member.is_local:
                    member._set_linkage("internal")
                    report(member.name, "became internal")
            if isinstance(group, str) and len(members) == 1:
                members[0].comdat = None
            elif isinstance(group, str):
                module.comdats._keep_always(group)


def _stays_visible(value: Global, needed: set[str]) -> bool:
    return not value.is_local and (
        not value.is_definition
        or value.linkage in ("available_externally", "appending")
        or value.name in needed
        or value.name.startswith("llvm.")
        or value._entity.clause("dll") == "dllexport"
        or bool(value._entity.clause("externally_initialized"))
    )
