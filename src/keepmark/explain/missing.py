"""For an undefined symbol that no input was meant to define: what else would."""

import os
import re

from keepmark.explain.conventions import conventions_of
from keepmark.model.failures import Undefined
from keepmark.model.fixes import Fix, LinkOption
from keepmark.names import sanitizer_of
from keepmark.query.symtab import Symtab

MOST_LIBRARIES = 3


def what_would_define(symtab: Symtab, undefined: Undefined) -> tuple[str, Fix, str | None]:
    """A clause for the message, the fix, and the heading for all that have the same."""
    symbol = undefined.symbol
    name, libraries = symtab.readable(symbol), undefined.libraries[:MOST_LIBRARIES]
    if sanitizer := sanitizer_of(symbol):
        option = f"-fsanitize={sanitizer}"
        fix = Fix.of(conventions_of(symtab).sanitizer_runtime(sanitizer)).or_else("compile without it")
        return (
            f"it is in the runtime of `{option}`",
            fix,
            f"symbols of the runtime of `{option}` are undefined",
        )
    if libraries:
        (first, *others), file = (each.option for each in libraries), os.path.basename(libraries[0].path)
        fix = Fix.of(LinkOption((first,))).or_else(*(f"`{each}`" for each in others))
        return f"{file} defines it", fix, f"symbols are undefined, and {file} defines them"
    plain, wrapped = re.sub("^__(real|wrap)_", "", symbol), symtab.record.options.get("wrapped")
    if symbol.startswith("__real_") and wrapped is not None and plain not in wrapped:
        option = f"--wrap={plain}"
        return f"only `{option}` defines it", Fix.of(conventions_of(symtab).linker_option(option)), None
    if symbol.startswith("__wrap_") and plain in (wrapped or ()):
        fix = Fix.of("link the wrapper").or_else(f"link without `--wrap={plain}`")
        return f"`--wrap={plain}` sends references to it", fix, None
    if name.startswith(("vtable for ", "typeinfo for ")):
        advice = (
            "define the class's first virtual function that is not inline: its file holds the class's tables"
        )
        return "", Fix.of(advice), None
    if re.search(r"\w<.*>", name.partition("operator")[0]) and not name.startswith("std::"):
        fix = Fix.of("define the template in its header").or_else(
            "instantiate it explicitly where it is defined"
        )
        return "it is an instance of a template, which no input has instantiated", fix, None
    fix = Fix.of("link the file or library that has it, if there is one").or_else("else write its definition")
    if symtab.own_script and name == symbol:
        fix = fix.or_else(f"assign it in {symtab.own_script} if it marks an address")
    return "keepmark found no definition of it", fix, None
