"""`upgrade`: older ways of writing a mark become today's, in text as well as bitcode."""

from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.arc.legacy import upgrade_arc
from keepmark.ir.core.values import GlobalObject
from keepmark.ir.module import Module
from keepmark.ir.passes.upgrade_groups import upgrade_groups
from keepmark.ir.protocol import Report
from keepmark.ir.syntax.lexer import is_numbered


@dataclass(frozen=True)
class Upgrade:
    name: ClassVar[str] = "upgrade"

    def apply(self, module: Module, report: Report) -> None:
        upgrade_groups(module, report)
        upgrade_arc(module, report)
        upgrade_retain(module, report)


def upgrade_retain(module: Module, report: Report) -> None:
    for value in module.globals.values():
        if (
            "!retain" in value._entity.header()
            and isinstance(value, GlobalObject)
            and "retain" in value.metadata
        ):
            if is_numbered(value.name):  # only what has a name can be in a used list
                value.name = module.fresh_name("retained")
            del value.metadata["retain"]
            module.used.add(value.name)
            report(value.name, "!retain became a place in llvm.used")
