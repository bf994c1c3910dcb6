"""What became of the pragmas that place definitions in sections."""

from collections.abc import Iterator, Sequence

from keepmark.model.findings import Finding
from keepmark.model.units import Marked
from keepmark.objects.inspect import DefinedSymbol
from keepmark.source.marks import Definition
from keepmark.source.pragmas import Form, Placing
from keepmark.source.text import Preprocessed
from keepmark.watch.compile.toolchain import Toolchain

# For each of Microsoft's pragmas for data: its name, what it places, and how to make a variable one of those.
SEGMENTS = {
    "rodata": ("const_seg", "constants", "Make it `const`"),
    "data": ("data_seg", "variables that have an initialiser and are not `const`", "Make it one of those"),
    "bss": ("bss_seg", "variables that have no initialiser", "Remove its initialiser"),
}
USUAL_SECTIONS = (".text", ".data", ".rodata", ".rdata", ".bss")


def knows(toolchain: Toolchain, form: Form) -> bool:
    """Whether the compiler is sure to obey pragmas of this form."""
    has_extensions = "msvc" in toolchain.compiler.target or "-fms-extensions" in toolchain.dialect.options
    return not toolchain.is_gcc and (form is Form.CLANG or (form is Form.MICROSOFT and has_extensions))


def idle_pragmas(
    source: Preprocessed,
    toolchain: Toolchain,
    definitions: Sequence[Definition],
    pairs: Sequence[tuple[Definition, Marked]],
) -> Iterator[Finding]:
    """Those that stand before definitions, and place none of them."""
    placed = {definition.entity for definition, marked in pairs if marked.section}
    covered: dict[Placing, list[Definition]] = {}
    for definition in definitions:
        for placing in filter(None, (site.placing for site in definition.sites)):
            covered.setdefault(placing, []).append(definition)
    for placing, under in covered.items():
        if any(each.entity in placed for each in under):
            continue
        # One that is never ended may have been meant for none of the variables that happen to follow.
        is_aimed = placing.form is Form.MICROSOFT and placing.end < len(source.text)
        variable = next((each for each in under if not each.is_function), None)
        if not knows(toolchain, placing.form):
            name, compiler = under[0].entity.name, toolchain.compiler
            message = f"{compiler.family} ignored the pragma that puts `{name}` in `{placing.section}`"
            fix = f'Write `__attribute__((section("{placing.section}")))` on each definition.'
            yield Finding("attribute-ignored", "note", name, *source.place(placing.start), message, fix)
        elif is_aimed and variable and placing.kind in SEGMENTS and variable.entity.storage != placing.kind:
            name, (pragma, places, fix) = variable.entity.name, SEGMENTS[placing.kind]
            message = f"`{name}` is not in `{placing.section}`: `#pragma {pragma}` places only {places}"
            fix += f', or write `__declspec(allocate("{placing.section}"))` on it.'
            yield Finding("mark-on-wrong-subject", "error", name, variable.file, variable.line, message, fix)


def unplaced_symbol(
    placings: Sequence[Placing], symbols: Sequence[DefinedSymbol], pairs: Sequence[tuple[Definition, Marked]]
) -> str | None:
    """Why the marks are not all known, if the object shows that a pragma placed what the parser missed."""
    sections = {placing.section for placing in placings}.difference(USUAL_SECTIONS)
    known = {symbol for _, marked in pairs for symbol in (marked.symbol, *marked.variants)}
    for name, section, *_ in symbols:
        # The compiler's own symbols, and those of C++'s implicit members, have no definition to find.
        if (
            section in sections
            and name not in known
            and name.isidentifier()
            and not name.startswith(("__", "_Z", "_GLOBAL_", "GCC_"))
        ):
            return f"a pragma puts `{name}` in `{section}`, and keepmark cannot find its definition"
    return None
