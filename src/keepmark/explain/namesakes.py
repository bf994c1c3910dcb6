"""Whether a definition that has the wanted name, but not its symbol, is the thing that was wanted."""

import re
from collections.abc import Iterable

from keepmark import demangle
from keepmark.names import is_c_family
from keepmark.objects.traits import NO_ROW
from keepmark.query.declarations import (
    Agreement,
    Declaration,
    agreement,
    declarations,
    is_beyond_c,
    seen_from,
)
from keepmark.query.symtab import SymbolRef, Symtab, shown_path
from keepmark.record import codec


def project_texts(symtab: Symtab) -> list[str]:
    """The sources and headers that the link's own objects were compiled from."""
    inputs = symtab.record.part(codec.INPUTS)
    return [each.path for each in inputs.files if each.is_text] if inputs else []


def declared_by(symtab: Symtab, files: Iterable[int], name: str) -> list[Declaration]:
    """What these inputs take the name for. A wrapper stands for the function that it wraps."""
    units = (unit for file in files for unit in symtab.units.get(file, ()))
    sources = [shown_path(unit.source, unit.directory) for unit in units]
    texts = project_texts(symtab)
    return seen_from(sources, texts, name) or seen_from(sources, texts, name.removeprefix("__wrap_"))


def as_defined(symtab: Symtab, sym: SymbolRef) -> Declaration | None:
    """None unless its source spells out just one form of it."""
    found = declarations(symtab.place(sym)[0] or "", symtab.name(sym).rpartition("::")[2])
    found = [each for each in found if each.has_body] or found
    return found[-1] if len({(each.type, each.parameters) for each in found}) == 1 else None


def header_with_body(symtab: Symtab, sym: SymbolRef) -> str | None:
    """The one header that defines this function, if its source does not."""
    name = symtab.name(sym)
    if not symtab.is_function(sym) or as_defined(symtab, sym):
        return None
    headers = (each for each in project_texts(symtab) if not is_c_family(each))
    found = [each for each in headers if any(one.has_body for one in declarations(each, name))]
    return shown_path(found[0], symtab.record.directory) if len(found) == 1 else None


def is_local_variable(symtab: Symtab, sym: SymbolRef) -> bool:
    """GCC numbers a function's statics, as in `count.0`. LLVM's LTO numbers those of a file in that way."""
    is_numbered = sym.row != NO_ROW and re.match(r"\w+\.\d", symtab.record.symbol(sym.row))
    return bool(is_numbered) and not as_defined(symtab, sym)


def fit(symtab: Symtab, sym: SymbolRef, symbol: str, users: Iterable[int]) -> Agreement:
    """How the definition agrees with what the files `users` mean by `symbol`."""
    own = symtab.without_prefix(symtab.record.symbol(sym.row)) if sym.row != NO_ROW else ""
    is_function, defined = symtab.is_function(sym), as_defined(symtab, sym)
    if asked := demangle.parameters(symtab.without_prefix(symbol)):
        if not is_function:
            return Agreement.OTHER_KIND
        if offered := demangle.parameters(own):
            return Agreement.SAME if asked == offered else Agreement.OTHER_TYPE
    declared = declared_by(symtab, users, symtab.readable(symbol))
    found = {
        Agreement.OTHER_KIND
        if each.is_function != is_function
        else agreement(each, defined)
        if defined
        else Agreement.UNKNOWN
        for each in declared
    }
    how = found.pop() if len(found) == 1 else Agreement.UNKNOWN
    is_other = how is Agreement.UNKNOWN and is_beyond_c(demangle.parameters(own), declared)
    return Agreement.OTHER_TYPE if is_other else how
