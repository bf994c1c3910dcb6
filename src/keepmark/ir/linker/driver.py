"""The steps of a link, in order."""

import warnings
from collections.abc import Callable, Iterable

from keepmark.ir.collector import collection_paused
from keepmark.ir.errors import IRError
from keepmark.ir.linker.flags import merge_flags
from keepmark.ir.linker.prepare import Input, prepare
from keepmark.ir.linker.problems import LinkError, LinkWarning, Problem
from keepmark.ir.linker.symbols import SymbolTable
from keepmark.ir.linker.targets import merge_asm, merge_layouts, merge_triples
from keepmark.ir.linker.unit import Unit, share_debug_types
from keepmark.ir.linker.writer import Writer
from keepmark.ir.matching import Symbols
from keepmark.ir.module import Module
from keepmark.ir.syntax.lexer import quote

_NAME = "keepmark-link"


def link(
    inputs: Iterable[Input], *, exports: Iterable[str] = (), warn: Callable[[Problem], None] | None = None
) -> Module:
    """Link modules or files, which are left as they are. Raises a `LinkError` with every conflict.

    `exports` names, or matches as globs, linkonce definitions to keep although nothing refers to them.
    Each warning goes to `warn`, or else to Python's `warnings` as a `LinkWarning`.
    """
    if isinstance(inputs, str) or isinstance(exports, str):
        raise IRError("link takes its inputs and exports as lists")
    with collection_paused():
        linked, problems = _link(prepare(inputs), tuple(exports))
    for problem in problems:
        if warn:
            warn(problem)
        else:
            warnings.warn(str(problem), LinkWarning, stacklevel=2)
    return linked


def _link(modules: list[Module], exports: tuple[str, ...]) -> tuple[Module, list[Problem]]:
    flags, problems = merge_flags(modules)
    layout, triple = merge_layouts(modules, problems), merge_triples(modules, problems)
    units = [Unit(module, index, layout) for index, module in enumerate(modules)]
    share_debug_types(units)
    table = SymbolTable(
        problems, Symbols({name for module in modules for name in module.globals}).matching_any(exports)
    )
    for unit in units:
        table.add(unit)
    table.finish()
    stated = {"source_filename": _NAME, "target datalayout": layout, "target triple": triple}
    directives = [f"{head} = {quote(text)}" for head, text in stated.items() if text]
    try:
        text = Writer(units, table).text(directives, merge_asm(modules), flags)
    except LinkError as error:
        raise LinkError(problems + error.problems) from None
    if any(problem.severity == "error" for problem in problems):
        raise LinkError(problems)
    linked = Module(text, _NAME)
    versions = [module.llvm_version for module in modules]
    linked._dialect.pointers = "opaque" if any(module._dialect.pointers for module in modules) else None
    linked.llvm_version = max(filter(None, versions)) if versions and all(versions) else None
    return linked, problems
