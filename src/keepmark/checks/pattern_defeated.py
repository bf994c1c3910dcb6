"""A script places or keeps sections by their file's name, and after LTO they come from another file.

LTO merges its inputs into temporary objects, so a rule such as `*flash.o(.text*)` matches nothing. It is
reported where a definition of that file lies in another output section than the rule gives it, or was
collected in spite of the rule's KEEP. A change of order within one output section is not seen.

Bad:

    arm-none-eabi-gcc -Os -flto -c flash.c

Good:

    arm-none-eabi-gcc -Os -flto -fno-lto -c flash.c
"""

from collections import defaultdict
from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.edits import compile_with
from keepmark.link.facts import LTO_OUTPUT
from keepmark.link.script.model import InputSection, Pattern
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.objects.elf.constants import SHF_ALLOC, SHF_EXECINSTR
from keepmark.objects.traits import Trait
from keepmark.policy.model import Policy
from keepmark.query.items import Atom, LinkedImage, Section, Symbol

CODE = Code("pattern-defeated", Severity.ERROR, __doc__)
COLLECTED = "was collected"


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (image.addresses.are_known and image.has_lto):
        return
    for file in image.objects:
        is_named = file.is_loaded and image.script.singles_out(file.path, file.member, image.linker.name)
        victims: defaultdict[tuple[Pattern, str], list[Symbol]] = defaultdict(list)
        for symbol in file.symbols if is_named else ():
            if symbol.section.is_optimised and (defeat := _defeat(symbol)):
                victims[defeat[0]._replace(section=""), defeat[1]].append(symbol)
        yield from (_finding(pattern, outcome, symbols) for (pattern, outcome), symbols in victims.items())


def _defeat(symbol: Symbol) -> tuple[Pattern, str] | None:
    """The rule that the definition would have obeyed, and what became of it."""
    script, linker, loss = symbol.image.script, symbol.image.linker.name, symbol.loss
    merged = symbol.image.symtab.input_section(symbol.sym)
    if loss is Cause.INLINED:
        name = merged.name or f".text.{symbol.linker_name}"
        merged = InputSection(LTO_OUTPUT, None, name, SHF_ALLOC | SHF_EXECINSTR)
    original = merged._replace(path=symbol.object.path, member=symbol.object.member)
    if loss is Cause.UNREFERENCED:
        keeping = script.keeping(original, linker)
        return (keeping, COLLECTED) if keeping and not script.keeping(merged, linker) else None
    meant = script.placing(original, linker) if loss in (None, Cause.INLINED) else None
    if meant is None or meant.discards or meant == script.placing(merged, linker):
        return None
    for section in _sections_holding(symbol.atom):
        if section.output and section.output.name != meant.output:
            verb = "was inlined into code in" if loss else "lies in"
            return meant, f"{verb} {section.output.name}" + f" ({section.region})" * bool(section.region)
    return None


def _sections_holding(atom: Atom) -> Iterator[Section]:
    """Its own section, or else those of the callers that it was inlined into."""
    waiting = [atom]
    for each in waiting:
        if each.section.output:
            yield each.section
        elif each.section.has(Trait.PLACEHOLDER):
            waiting += [caller for caller in each.inlined_into if caller not in waiting]


def _finding(pattern: Pattern, outcome: str, symbols: list[Symbol]) -> Finding:
    first, count = symbols[0], len({each.name for each in symbols})
    label, image = first.object.name, first.image
    listed = f"`{first.name}`" + f", with {count - 1:,} more," * (count > 1)
    does = "keeps sections of" if outcome == COLLECTED else f"sends to {pattern.output} sections of"
    message = f"the script {does} {label} by the file's name, which LTO replaces; so {listed} {outcome}"
    fix = Fix.of(compile_with(image.symtab, first.sym, "-fno-lto"))
    fix = fix.or_else("mark its definitions with a `section` that the script names")
    return CODE.finding(label, image.script_line(pattern.place), message, fix)
