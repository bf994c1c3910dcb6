"""Whether a lost mark does harm. A loss is an error only where something in the build depends on the mark."""

import os
from enum import Enum
from typing import NamedTuple

from keepmark.explain.fixes import discarding
from keepmark.explain.members import way_to_load
from keepmark.explain.typos import missing_extern_c, mistyped_section
from keepmark.link.script import globs
from keepmark.link.script.model import Pattern
from keepmark.model.fates import UNNEEDED, Cause, Mark
from keepmark.model.findings import Finding
from keepmark.model.fixes import Fix
from keepmark.model.units import Marked
from keepmark.names import (
    is_fall_through_section,
    is_for_cortex_m_debugger,
    is_ordinary_section,
    is_unexpanded_avr_vector,
)
from keepmark.objects.elf.constants import EM_ARM
from keepmark.objects.traits import Binding, Trait
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.unloaded import Hook, UnloadedMember, unloaded_of

IDLE = (*UNNEEDED, Cause.MEMBER_NOT_LOADED, Cause.START_STOP_GC)


class Harm(Enum):
    NONE = 0  # a note that is shown only on request
    DOUBTFUL = 1
    CERTAIN = 2


class Verdict(NamedTuple):
    harm: Harm
    victim: str = ""  # a clause that says what depends on the mark
    fix: Fix | None = None  # where the victim is not the marked definition itself

    def on(self, finding: Finding) -> Finding:
        message = "; ".join(filter(None, (finding.message, self.victim)))
        finding = finding._replace(message=message, is_actionable=self.harm is not Harm.NONE)
        return (finding.with_fix(self.fix) if self.fix else finding).error_if(self.harm is Harm.CERTAIN)


HARMLESS, IN_DOUBT, HARMFUL = map(Verdict, Harm)


def by_marks_alone(marked: Marked, cause: Cause) -> Verdict | None:
    """None for a definition that only has a `section`, whose loss means nothing without the link."""
    marks = set(marked.marks)
    if cause is Cause.FOLDED or (marked.lowered and cause in UNNEEDED):
        return HARMLESS
    if Mark.RETAIN in marks:
        return HARMFUL
    if marks & {Mark.CONSTRUCTOR, Mark.DESTRUCTOR} and cause is not Cause.INLINED:
        return HARMFUL
    if Mark.USED in marks:  # On a plain function it is mostly there to guard against LTO.
        return HARMFUL if _is_placed(marked) or not marked.is_function else IN_DOUBT
    if Mark.ANNOTATE in marks:
        return IN_DOUBT
    return None if Mark.SECTION in marks else HARMLESS


def _is_placed(marked: Marked) -> bool:
    return bool(marked.section and not is_ordinary_section(marked.section))


def _of_hook(member: UnloadedMember, hook: Hook, victim: str = "") -> Verdict:
    """This is the one rule for a member that was not loaded."""
    if other := member.replaced:  # as one of several back ends is, or a part that a test has a mock for
        doubt = f"the program has `{other.name}` from {other.whereabouts} in the member's place"
        return Verdict(Harm.DOUBTFUL, ", but ".join(filter(None, (victim, doubt))))
    if not member.may_serve_offers(hook):
        return Verdict(Harm.CERTAIN, victim)
    offer = f"the member also offers `{member.offers}`" if member.offers else "the member may be a driver"
    return Verdict(Harm.DOUBTFUL, ", but ".join(filter(None, (victim, offer))))


def initialiser_verdict(member: UnloadedMember) -> Verdict | None:
    """None if its initialisers change nothing outside it."""
    facts, readable = member.facts, member.object.image.readable
    if not (facts and facts.reaches) or member.is_spare or member.runs_in_library:
        return None
    through, state = readable(facts.reaches), readable(facts.state or "")
    # Before LTO nothing tells which of a member's functions makes a reference.
    user = "the member uses" if facts.serves_offers is None else "its initialiser would use"
    victim = f"{user} `{through}`" + f", which reaches `{state}`" * (state not in ("", through))
    # A lone external variable may just be a constant that is built by a call.
    if facts.has_external_data and not (facts.has_external_code or state or member.offers):
        return Verdict(Harm.DOUBTFUL, victim)
    return _of_hook(member, Hook.INITIALISER, victim)


def replacement_verdict(member: UnloadedMember, victim: str, is_called: bool) -> Verdict:
    """Of one that replaces a function of the toolchain's. `is_called` says that the project calls that."""
    return Verdict(Harm.CERTAIN, victim) if is_called else _of_hook(member, Hook.HANDLER, victim)


class Victims:
    def __init__(self, image: LinkedImage) -> None:
        self._image, self._tables, self._members = image, image.tables, unloaded_of(image)

    def of(self, symbol: Symbol, cause: Cause) -> Verdict:
        assert symbol.marked
        # For a handler that no vector leads to, `default-handler` has the advice that helps.
        is_stray = is_unexpanded_avr_vector(symbol.name) and self._image.winner("__bad_interrupt")
        if is_stray or _yields_by_design(symbol, cause):
            return HARMLESS
        if is_for_cortex_m_debugger(symbol.c_name, symbol.marked.section) and self._image.machine != EM_ARM:
            return Verdict(Harm.NONE, "OpenOCD, which it is there for, reads it only on a Cortex-M")
        if cause is Cause.SCRIPT_DISCARD and (verdict := self._discarded(symbol)):
            return verdict
        verdict = by_marks_alone(symbol.marked, cause)
        if verdict != HARMLESS and self._is_misnamed(symbol, cause):
            return HARMFUL
        if verdict == IN_DOUBT and cause in IDLE and self._only_guards_against_lto(symbol):
            verdict = HARMLESS
        if verdict == HARMFUL and cause in IDLE and self._is_plain_variable(symbol):
            verdict = IN_DOUBT
        verdict = verdict or self._only_placed(symbol, cause)
        return verdict if symbol.object.is_loaded else self._not_loaded(symbol, verdict)

    def of_ignored_marks(self, symbol: Symbol) -> Verdict:
        """What was kept all the same is still missing from the table that it was meant for."""
        assert symbol.marked
        is_entry = "section" in symbol.marked.ignored and not (symbol.loss or symbol.is_function)
        reader = is_entry and not self._tables.is_named(symbol.sym) and self._tables.walker(symbol.sym)
        return Verdict(Harm.CERTAIN, reader.clause) if reader and reader.is_sure else IN_DOUBT

    def _not_loaded(self, symbol: Symbol, if_loaded: Verdict) -> Verdict:
        """`if_loaded` is what its loss would have meant in an object that the linker loaded."""
        assert symbol.marked
        member, sym = self._members.of(symbol.object), symbol.sym
        # A shared library has tables and weak defaults of its own, so its copy cannot serve the image's.
        is_for_image = not sym.runs_by_itself and (self._is_entry(symbol) or symbol.rival)
        if member.is_spare or (member.runs_in_library and not is_for_image):
            return HARMLESS
        if rival := symbol.rival:
            if rival.binding != Binding.WEAK:  # The project replaces a library's definition.
                return IN_DOUBT
            if rival.loss is None and symbol.binding != Binding.WEAK:
                return _of_hook(member, Hook.HANDLER)
        if discarding(self._image.symtab, sym) and self._discarded(symbol) == HARMLESS:
            return self._beside_an_entry(symbol)
        if member.facts and sym.runs_by_itself and Mark.RETAIN not in symbol.marks:
            # A member with nothing to be loaded for is there for its constructor alone.
            has_externals = member.facts.has_external_code or member.facts.has_external_data
            return initialiser_verdict(member) or (HARMLESS if has_externals else HARMFUL)
        if if_loaded.harm is not Harm.CERTAIN or not (member.offers or member.replaced):
            return if_loaded
        if sym.runs_by_itself or self._is_entry(symbol):
            return _of_hook(member, Hook.ENTRY, if_loaded.victim)
        # What is left belongs to its file, as an ident string does.
        is_private = not (symbol.is_external or _is_placed(symbol.marked) or Mark.RETAIN in symbol.marks)
        return HARMLESS if is_private else _of_hook(member, Hook.HANDLER)

    def _is_entry(self, symbol: Symbol) -> bool:
        """Whether something reads its section: a loop over a table, startup code, or the hardware."""
        assert symbol.marked
        if symbol.is_function:
            return is_fall_through_section(symbol.marked.section or "")
        reader = self._tables.walker(symbol.sym) if symbol.marked.section else None
        return bool(reader or (symbol.marked.section and self._tables.hardware_reason(symbol.sym)))

    def _beside_an_entry(self, symbol: Symbol) -> Verdict:
        """An entry in inline assembly has no mark. Linux holds its target by one that is discarded."""
        for entry in symbol.object.symbols:
            if not (entry.marked or entry.is_function or is_ordinary_section(entry.section.name)):
                marked = Marked(
                    entry.name, entry.name, "", 0, False, False, (Mark.SECTION,), entry.section.name
                )
                if (reader := self._tables.walker(entry.sym._replace(marked=marked))) and reader.is_sure:
                    fix = way_to_load(self._image.symtab, symbol.sym)
                    return Verdict(Harm.CERTAIN, f"with it goes `{entry.name}`, and {reader.clause}", fix)
        return HARMLESS

    def _only_guards_against_lto(self, symbol: Symbol) -> bool:
        """Whether it is a `used` function that has callers, that `--wrap` names, or that a header defines."""
        marked, unit = symbol.marked, symbol.sym.unit
        if not marked or Mark.ANNOTATE in symbol.marks:
            return False
        is_wrapper = marked.name in (f"__wrap_{name}" for name in self._image.wrapped)
        is_in_header = unit is not None and os.path.basename(marked.file) != os.path.basename(unit.source)
        return is_wrapper or is_in_header or self._tables.has_references(symbol.sym)

    def _is_plain_variable(self, symbol: Symbol) -> bool:
        """Whether it is a `used` variable that only dead code uses, as CMSIS's `SystemCoreClock` often is."""
        is_writable = symbol.is_emitted and symbol.section.has(Trait.WRITE)
        return set(symbol.marks) == {Mark.USED} and is_writable and self._tables.has_references(symbol.sym)

    def _is_misnamed(self, symbol: Symbol, cause: Cause) -> bool:
        if not symbol.is_emitted or cause not in (Cause.UNREFERENCED, Cause.LTO_DROPPED):
            return False
        symtab, sym = self._image.symtab, symbol.sym
        is_entry = not symbol.is_function and not self._tables.is_named(sym)
        return bool(missing_extern_c(symtab, sym) or (is_entry and mistyped_section(symtab, sym)))

    def _discarded(self, symbol: Symbol) -> Verdict | None:
        image, pattern = self._image, symbol.pattern
        if not pattern or not pattern.discards or Mark.RETAIN in symbol.marks:
            return None
        section = image.symtab.input_section(symbol.sym)
        keeping = image.script.keeping(section, image.linker.name)
        if (keeping and not keeping.discards) or symbol.sym.runs_by_itself:
            return HARMFUL
        if (reader := self._tables.walker(symbol.sym)) and reader.is_sure:
            return Verdict(Harm.CERTAIN, reader.clause)
        if _means(pattern, section.name):
            return HARMLESS
        is_idle_code = symbol.is_function and Mark.USED not in symbol.marks
        return IN_DOUBT if is_idle_code else Verdict(Harm.CERTAIN, "that wildcard takes more than it names")

    def _only_placed(self, symbol: Symbol, cause: Cause) -> Verdict:
        """`section` alone says where a thing goes if it is needed."""
        if symbol.is_function:
            return self._placed_code(symbol, cause)
        if _went_with_its_function(symbol):
            return HARMLESS
        is_named = self._tables.is_named(symbol.sym)
        if cause is Cause.START_STOP_GC and not is_named:
            return HARMFUL
        if reader := self._tables.walker(symbol.sym):
            return Verdict(Harm.CERTAIN if reader.is_sure else Harm.DOUBTFUL, reader.clause)
        if reason := self._tables.hardware_reason(symbol.sym):
            return Verdict(Harm.CERTAIN, reason)
        # A static that its own file never names can only have been meant for a reader of the section.
        is_idle = cause in (*IDLE, Cause.ATTRIBUTE_IGNORED) and not self._is_kept_by_script(symbol)
        return HARMLESS if is_idle and (symbol.is_external or is_named) else IN_DOUBT

    def _placed_code(self, symbol: Symbol, cause: Cause) -> Verdict:
        assert symbol.marked
        if cause is Cause.INLINED:
            return IN_DOUBT if self._leaves_its_memory(symbol) else HARMLESS
        if is_fall_through_section(symbol.marked.section or ""):
            return Verdict(Harm.CERTAIN, "start-up code runs through that section without calling it")
        return HARMLESS if cause in IDLE and not self._is_kept_by_script(symbol) else IN_DOUBT

    def _is_kept_by_script(self, symbol: Symbol) -> bool:
        """Whether it is under KEEP and nothing names it: the script wants it, and the build does not show
        why.
        """
        pattern = self._tables.placing(symbol.sym)
        return bool(pattern and pattern.keep) and not self._tables.is_named(symbol.sym)

    def _leaves_its_memory(self, symbol: Symbol) -> bool:
        """Whether inlining moved code that was meant for RAM into a caller that runs from elsewhere."""
        pattern = self._tables.placing(symbol.sym)
        if not pattern or not self._tables.is_displaced(pattern):
            return False
        places = [each.pattern for each in symbol.inlined_into if each.loss is None]
        return not places or not all(each and self._tables.is_displaced(each) for each in places)


def _yields_by_design(symbol: Symbol, cause: Cause) -> bool:
    """Whether it is a weak default that a strong one replaced, or a spare copy of one that was kept."""
    if not symbol.is_emitted:  # After `ld -r`, only weak definitions and spare copies lose.
        return cause is Cause.OVERRIDDEN
    if cause not in (Cause.OVERRIDDEN, Cause.MEMBER_NOT_LOADED) or not (rival := symbol.rival):
        return False
    if symbol.section.is_duplicate:
        return rival.loss is None
    return symbol.binding == Binding.WEAK and rival.binding != Binding.WEAK


def _went_with_its_function(symbol: Symbol) -> bool:
    """A static local is placed in its section for as long as its function is wanted."""
    function = symbol.name.rpartition("::")[0]
    owners = symbol.object.symbols_called(function) if function else []
    return bool(owners) and all(each.loss for each in owners)


def _means(discard: Pattern, section: str) -> bool:
    """Whether a pattern names the section, its family (`.discard.*`), or its very file."""
    stem = globs.literal_prefix(discard.section)
    if discard.section == "*":
        return discard.file.strip("*:") != ""
    rest = section.removeprefix(stem)
    return len(stem) > 1 and (not rest or rest[0] == "." or stem[-1] == ".")
