"""LLVM IR as editable objects. What is not edited is written back byte for byte.

The public API is `__all__` here and in `keepmark.ir.body`. A member whose name starts with an underscore is
shared among this package's modules, and private to them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keepmark.ir.core.attributes import Attribute, Attributes, AttributeSet
from keepmark.ir.core.function import CallSite, Function, Parameter
from keepmark.ir.core.metadata import Metadata, Node
from keepmark.ir.core.values import Alias, Attachments, Global, Variable
from keepmark.ir.errors import IRError, ParseError
from keepmark.ir.module import Module
from keepmark.ir.protocol import Pass, Remark, Report, run_passes
from keepmark.ir.storage import load, parse

if TYPE_CHECKING:
    from keepmark.ir.builder.builder import Builder
    from keepmark.ir.core.annotations import Annotation, Annotations
    from keepmark.ir.core.flags import Behaviour, Flag, Flags
    from keepmark.ir.core.literals import Verbatim
    from keepmark.ir.linker.driver import link
    from keepmark.ir.linker.flags import flag_problems
    from keepmark.ir.linker.problems import LinkError, LinkWarning, Problem
    from keepmark.ir.passes.registry import parse_passes

__all__ = [
    "Alias",
    "Annotation",
    "Annotations",
    "Attachments",
    "Attribute",
    "AttributeSet",
    "Attributes",
    "Behaviour",
    "Builder",
    "CallSite",
    "Flag",
    "Flags",
    "Function",
    "Global",
    "IRError",
    "LinkError",
    "LinkWarning",
    "Metadata",
    "Module",
    "Node",
    "Parameter",
    "ParseError",
    "Pass",
    "Problem",
    "Remark",
    "Report",
    "Variable",
    "Verbatim",
    "flag_problems",
    "link",
    "load",
    "parse",
    "parse_passes",
    "run_passes",
]

_IMPORTED_ON_USE = {
    "builder.builder": ("Builder",),
    "core.annotations": ("Annotation", "Annotations"),
    "core.flags": ("Behaviour", "Flag", "Flags"),
    "linker.driver": ("link",),
    "linker.flags": ("flag_problems",),
    "linker.problems": ("LinkError", "LinkWarning", "Problem"),
    "core.literals": ("Verbatim",),
    "passes.registry": ("parse_passes",),
}


def __getattr__(name: str) -> Any:
    for module, names in _IMPORTED_ON_USE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
