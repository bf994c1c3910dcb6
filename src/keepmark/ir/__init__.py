"""LLVM IR as editable objects. What is not edited is written back byte for byte."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keepmark.ir.attributes import Attribute, Attributes, AttributeSet
from keepmark.ir.errors import IRError, ParseError
from keepmark.ir.function import Function
from keepmark.ir.metadata import Node
from keepmark.ir.module import Module
from keepmark.ir.storage import is_bitcode, load, load_all, parse
from keepmark.ir.values import Alias, Global, Variable

if TYPE_CHECKING:
    from keepmark.ir.annotations import Annotation
    from keepmark.ir.flags import Behaviour, Flag, Verbatim
    from keepmark.ir.linker import LinkError, LinkWarning, Problem, flag_problems, link
    from keepmark.ir.passes import Pass, Remark, Report, parse_passes, run_passes

__all__ = [
    "Alias",
    "Annotation",
    "Attribute",
    "AttributeSet",
    "Attributes",
    "Behaviour",
    "Flag",
    "Function",
    "Global",
    "IRError",
    "LinkError",
    "LinkWarning",
    "Module",
    "Node",
    "ParseError",
    "Pass",
    "Problem",
    "Remark",
    "Report",
    "Variable",
    "Verbatim",
    "flag_problems",
    "is_bitcode",
    "link",
    "load",
    "load_all",
    "parse",
    "parse_passes",
    "run_passes",
]

_IMPORTED_ON_USE = {
    "annotations": ("Annotation",),
    "flags": ("Behaviour", "Flag", "Verbatim"),
    "linker": ("LinkError", "LinkWarning", "Problem", "flag_problems", "link"),
    "passes": ("Pass", "Remark", "Report", "parse_passes", "run_passes"),
}


def __getattr__(name: str) -> Any:
    for module, names in _IMPORTED_ON_USE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
