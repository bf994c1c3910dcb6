"""For an undefined symbol that no input was meant to define: what else would."""

import os
import re

from keepmark.explain.conventions import conventions_of
from keepmark.explain.unemitted import in_the_sources
from keepmark.model.failures import Provider, Undefined
from keepmark.model.fixes import Change, Fix, Hint, LinkOption
from keepmark.names import sanitizer_of
from keepmark.query.symtab import Symtab

MOST_LIBRARIES = 3
# Source: GCC's internals manual, "How Initialization Functions Are Handled".
START_FILES = {"_init": "crti.o", "_fini": "crti.o", "__dso_handle": "crtbegin.o"}


def way_to_link(library: Provider) -> Change:
    if library.option:
        return LinkOption((library.option,))
    archive = os.path.basename(library.path).removesuffix(".so") + ".a"
    return Hint(f"build or install {archive} and link that, or link {library.path} without `-static`")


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
        file, others = os.path.basename(libraries[0].path), (each.option for each in libraries[1:])
        fix = Fix.of(way_to_link(libraries[0])).or_else(*(f"`{each}`" for each in others if each))
        but = ", but a static link takes no shared library" * (not libraries[0].option)
        return f"{file} defines it{but}", fix, f"symbols are undefined, and {file} defines them{but}"
    if name.startswith("__real_") and symbol != symtab.symbol_prefix + name:
        clause = f"its symbol is `{symbol}`, which `--wrap` does not know, since C++ declares it"
        wrapped, plain = symtab.record.options.get("wrapped") or (), name.removeprefix("__real_")
        options = [] if plain in wrapped else [conventions_of(symtab).linker_option(f"--wrap={plain}")]
        if not (mangled := [each for each in wrapped if symtab.readable(each) == plain != each]):
            return clause, Fix.of('declare it `extern "C"`', *options), None
        return clause, Fix.of(f'name it `__real_{mangled[0]}`, and declare it `extern "C"`'), None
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
    if start_file := START_FILES.get(symbol) if conventions_of(symtab).omits_start_files() else None:
        kind = "void *{0} = &{0};" if symbol == "__dso_handle" else "void {0}(void) {{}}"
        fix = Fix.of(f"define it in C, as `{kind.format(symbol)}`").or_else("link with the start files")
        return f"it is in {start_file}, and this link leaves out the start files", fix, None
    if unemitted := in_the_sources(symtab, symbol):
        return unemitted.reason, unemitted.fix, None
    fix = Fix.of("link the file or library that has it, if there is one").or_else("else write its definition")
    if symtab.own_script and name == symbol:
        fix = fix.or_else(f"assign it in {symtab.own_script} if it marks an address")
    return "keepmark found no definition of it", fix, None
