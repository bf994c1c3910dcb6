"""The steps of a link, in order."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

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
    linked = link_text(inputs, exports)
    for problem in linked.problems:
        if warn:
            warn(problem)
        else:
            warnings.warn(str(problem), LinkWarning, stacklevel=2)
    return linked.module()


class Linked(NamedTuple):
    """The result as text, which need not be parsed if it is only to be written."""

    pieces: Iterator[str]
    problems: list[Problem]
    inputs: list[Module]

    def module(self) -> Module:
        module = Module("".join(self.pieces), _NAME)
        versions = [each.llvm_version for each in self.inputs]
        module._dialect.pointers = "opaque" if any(each._dialect.pointers for each in self.inputs) else None
        module.llvm_version = max(filter(None, versions)) if versions and all(versions) else None
        return module


def _wanted(modules: list[Module], exports: list[str]) -> set[str]:
    """The names to link even if they are linkonce and unused: with exports, all that `internalize` keeps."""
    if not exports:
        return set()
    from keepmark.ir.passes.preserved import companions, preserved_names

    names = {name for module in modules for name in module.globals}
    exported = Symbols(names).matching_any(exports).union(*map(preserved_names, modules))
    return exported | companions(names, exported)


@collection_paused()  # It would find no garbage, and add a sixth to the time of a large link.
def link_text(inputs: Iterable[Input], exports: Iterable[str]) -> Linked:
    modules = prepare(inputs)
    flags, problems = merge_flags(modules)
    layout, triple = merge_layouts(modules, problems), merge_triples(modules, problems)
    units = [Unit(module, index, layout) for index, module in enumerate(modules)]
    share_debug_types(units)
    table = SymbolTable(problems, _wanted(modules, list(exports)))
    for unit in units:
        table.add(unit)
    table.finish()
    stated = {"source_filename": _NAME, "target datalayout": layout, "target triple": triple}
    directives = [f"{head} = {quote(text)}" for head, text in stated.items() if text]
    try:
        pieces = Writer(units, table).pieces(directives, merge_asm(modules), flags)
    except LinkError as error:
        raise LinkError(problems + error.problems) from None
    if any(problem.severity == "error" for problem in problems):
        raise LinkError(problems)
    return Linked(pieces, problems, modules)
