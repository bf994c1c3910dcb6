"""`upgrade`: older ways of writing a mark become today's, in text as well as bitcode."""

from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.arc.legacy import upgrade_arc
from keepmark.ir.core.values import Global, GlobalObject
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report
from keepmark.ir.syntax.lexer import is_numbered


@dataclass(frozen=True)
class Upgrade:
    name: ClassVar[str] = "upgrade"

    def apply(self, module: Module, report: Report) -> None:
        upgrade_arc(module, report)
        upgrade_retain(module, report)


def has_retain(value: Global) -> bool:
    return "!retain" in value._entity.header() and "retain" in value.metadata


def upgrade_retain(module: Module, report: Report) -> None:
    for value in module.globals.values():
        if isinstance(value, GlobalObject) and has_retain(value):
            if is_numbered(value.name):  # only what has a name can be in a used list
                value.name = module.fresh_name("retained")
            del value.metadata["retain"]
            module.used.add(value.name)
            report(value.name, "!retain became a place in llvm.used")
