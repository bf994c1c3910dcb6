"""Whether a lost mark does harm. A loss is an error only where something in the build depends on the mark."""

import os
import re
from enum import Enum
from typing import NamedTuple

from keepmark.explain.fixes import discarding
from keepmark.explain.members import way_to_load
from keepmark.explain.typos import missing_extern_c, mistyped_section
from keepmark.link.script import globs
from keepmark.link.script.model import Pattern
from keepmark.model.fates import UNNEEDED, Cause, Mark
from keepmark.model.findings import Finding, Severity
from keepmark.model.fixes import Account
from keepmark.model.units import Marked
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.query.catalogue import Catalogue, Subject
from keepmark.query.image import Image
from keepmark.query.inferred import ORDINARY
from keepmark.query.tables import Tables
from keepmark.record.left_out import Initialiser

# avr-libc and others run these by falling through from one to the next.
START_UP_CODE = re.compile(r"\.(init|fini)\d")
IDLE = (*UNNEEDED, Cause.MEMBER_NOT_LOADED, Cause.START_STOP_GC)


class Harm(Enum):
    NONE = 0  # a note that is shown only on request
    DOUBTFUL = 1
    CERTAIN = 2


class Verdict(NamedTuple):
    harm: Harm
    victim: str = ""  # a clause that says what depends on the mark
    fix: str = ""  # where the victim is not the marked definition itself

    def on(self, finding: Finding) -> Finding:
        severity = Severity.ERROR if self.harm is Harm.CERTAIN else Severity.NOTE
        return finding._replace(
            severity=severity, is_actionable=self.harm is not Harm.NONE, fix=self.fix or finding.fix
        )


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
    is_placed = bool(marked.section) and not ORDINARY.fullmatch(marked.section or "")
    if Mark.USED in marks:  # on a plain function it is mostly there to guard against LTO
        return HARMFUL if is_placed or not marked.is_function else IN_DOUBT
    if Mark.ANNOTATE in marks:
        return IN_DOUBT
    return None if Mark.SECTION in marks else HARMLESS


def initialiser_verdict(catalogue: Catalogue, initialiser: Initialiser) -> Verdict | None:
    """None if it changes nothing outside its member."""
    if not initialiser.reaches:
        return None
    through, state = catalogue.readable(initialiser.reaches), catalogue.readable(initialiser.state or "")
    victim = f"its initialiser would use `{through}`"
    victim += f", which reaches `{state}`" if state not in ("", through) else ""
    if initialiser.offers:
        return Verdict(
            Harm.DOUBTFUL, f"{victim}, but the member also offers `{catalogue.readable(initialiser.offers)}`"
        )
    # A lone external variable may just be a constant that is built by a call.
    is_plain_variable = initialiser.has_external_data and not initialiser.has_external_code
    return Verdict(Harm.DOUBTFUL if is_plain_variable and not state else Harm.CERTAIN, victim)


class Victims:
    def __init__(self, image: Image) -> None:
        self._image, self._catalogue, self._record = image, image.catalogue, image.record
        self._tables = Tables(image)
        self._initialisers = {each.file: each for each in image.left_out.initialisers}

    def of(self, subject: Subject, cause: Cause) -> Verdict:
        assert subject.marked
        if self._yields_by_design(subject, cause):
            return HARMLESS
        if cause is Cause.SCRIPT_DISCARD and (verdict := self._discarded(subject)):
            return verdict
        if cause is Cause.MEMBER_NOT_LOADED and (verdict := self._not_loaded(subject)):
            return verdict
        verdict = by_marks_alone(subject.marked, cause)
        if verdict != HARMLESS and self._is_misnamed(subject, cause):
            return HARMFUL
        if verdict == IN_DOUBT and cause in IDLE and self._only_guards_against_lto(subject):
            return HARMLESS
        return verdict or self._only_placed(subject, cause)

    def _yields_by_design(self, subject: Subject, cause: Cause) -> bool:
        """A weak default that a strong definition replaced, or a spare copy of something that was kept."""
        record, rival = self._record, self._catalogue.rival(subject)
        if subject.row == NO_ROW:  # after `ld -r`, which only weak definitions and spare copies lose
            return cause is Cause.OVERRIDDEN
        if cause not in (Cause.OVERRIDDEN, Cause.MEMBER_NOT_LOADED) or rival == NO_ROW:
            return False
        if record.sections.is_duplicate[record.section_of(subject.row)]:
            return self._image.loss(self._catalogue.subject(rival)) is None
        bindings = record.definitions.binding
        return bindings[subject.row] == Binding.WEAK and bindings[rival] != Binding.WEAK

    def _not_loaded(self, subject: Subject) -> Verdict | None:
        if (rival := self._catalogue.rival(subject)) != NO_ROW:
            bindings = self._record.definitions.binding
            if bindings[rival] != Binding.WEAK:  # the project replaces a library's definition
                return IN_DOUBT
            is_needed = self._image.loss(self._catalogue.subject(rival)) is None
            return HARMFUL if is_needed and bindings[subject.row] != Binding.WEAK else None
        if discarding(self._catalogue, subject) and self._discarded(subject) == HARMLESS:
            return self._beside_an_entry(subject)
        initialiser = self._initialisers.get(subject.file)
        if not initialiser or not subject.runs_by_itself or Mark.RETAIN in subject.marks:
            return None
        has_externals = initialiser.has_external_code or initialiser.has_external_data
        # A member with nothing to be loaded for is there for its constructor alone.
        return initialiser_verdict(self._catalogue, initialiser) or (HARMLESS if has_externals else HARMFUL)

    def _beside_an_entry(self, subject: Subject) -> Verdict:
        """An entry in inline assembly has no mark. Linux holds its target by one that is discarded."""
        catalogue, record = self._catalogue, self._record
        for row in record.rows_by_file.get(subject.file, ()):
            name, section = catalogue.name_of(row), record.section_name(record.section_of(row))
            entry = catalogue.subject(row)
            if not entry.marked and not ORDINARY.fullmatch(section) and not catalogue.is_function(entry):
                marked = Marked(name, name, "", 0, False, False, (Mark.SECTION,), section)
                if (reader := self._tables.walker(entry._replace(marked=marked))) and reader.is_sure:
                    fix = Account("", way_to_load(catalogue, subject)).as_sentences().fix
                    return Verdict(Harm.CERTAIN, f"with it goes `{name}`, and {reader.clause}", fix)
        return HARMLESS

    def _only_guards_against_lto(self, subject: Subject) -> bool:
        """`used` on a function that has callers, that `--wrap` names, or that a header defines."""
        marked, unit = subject.marked, subject.unit
        if not marked or Mark.ANNOTATE in subject.marks:
            return False
        wrappers = [f"__wrap_{name}" for name in self._record.options.get("wrapped", ())]
        is_in_header = unit is not None and os.path.basename(marked.file) != os.path.basename(unit.source)
        return marked.name in wrappers or is_in_header or self._tables.has_references(subject)

    def _is_misnamed(self, subject: Subject, cause: Cause) -> bool:
        if subject.row == NO_ROW or cause not in (Cause.UNREFERENCED, Cause.LTO_DROPPED):
            return False
        is_entry = not self._catalogue.is_function(subject) and not self._tables.is_named(subject)
        return bool(
            missing_extern_c(self._catalogue, subject)
            or (is_entry and mistyped_section(self._catalogue, subject))
        )

    def _discarded(self, subject: Subject) -> Verdict | None:
        catalogue, pattern = self._catalogue, self._catalogue.placing(subject)
        if not pattern or not pattern.discards or Mark.RETAIN in subject.marks:
            return None
        section = catalogue.input_section(subject)
        keeping = catalogue.script.keeping(section, self._record.linker.name)
        if (keeping and not keeping.discards) or subject.runs_by_itself:
            return HARMFUL
        if (reader := self._tables.walker(subject)) and reader.is_sure:
            return Verdict(Harm.CERTAIN, reader.clause)
        if _means(pattern, section.name):
            return HARMLESS
        is_idle_code = catalogue.is_function(subject) and Mark.USED not in subject.marks
        return IN_DOUBT if is_idle_code else Verdict(Harm.CERTAIN, "that wildcard takes more than it names")

    def _only_placed(self, subject: Subject, cause: Cause) -> Verdict:
        """`section` alone says where a thing goes if it is needed."""
        if self._catalogue.is_function(subject):
            return self._placed_code(subject, cause)
        if self._went_with_its_function(subject):
            return HARMLESS
        if cause is Cause.START_STOP_GC and not self._tables.is_named(subject):
            return HARMFUL
        if reader := self._tables.walker(subject):
            harm = Harm.CERTAIN if reader.is_sure else Harm.DOUBTFUL
            return Verdict(harm, reader.clause)
        if reason := self._tables.hardware_reason(subject):
            return Verdict(Harm.CERTAIN, reason)
        # A static that its own file never names can only have been meant for a reader of the section.
        is_unnamed = not self._catalogue.is_external(subject) and not self._tables.is_named(subject)
        is_idle = cause in (*IDLE, Cause.ATTRIBUTE_IGNORED) and not self._is_kept_by_script(subject)
        return HARMLESS if is_idle and not is_unnamed else IN_DOUBT

    def _placed_code(self, subject: Subject, cause: Cause) -> Verdict:
        assert subject.marked
        if cause is Cause.INLINED:
            return IN_DOUBT if self._leaves_its_memory(subject) else HARMLESS
        if START_UP_CODE.fullmatch(subject.marked.section or ""):
            return Verdict(Harm.CERTAIN, "start-up code runs through that section without calling it")
        return HARMLESS if cause in IDLE and not self._is_kept_by_script(subject) else IN_DOUBT

    def _is_kept_by_script(self, subject: Subject) -> bool:
        """Under KEEP, and named by nothing: the script wants it, and the build does not show why."""
        pattern = self._tables.placing(subject)
        return bool(pattern and pattern.keep) and not self._tables.is_named(subject)

    def _leaves_its_memory(self, subject: Subject) -> bool:
        """Whether inlining moved code that was meant for RAM into a caller that runs from elsewhere."""
        catalogue, pattern = self._catalogue, self._tables.placing(subject)
        if not pattern or not subject.marked or not self._tables.is_displaced(pattern):
            return False
        callers = [
            row
            for each in subject.marked.callers
            for row in catalogue.rows_called(subject.file, catalogue.readable(each))
        ]
        live = [each for each in map(catalogue.subject, callers) if self._image.loss(each) is None]
        places = map(catalogue.placing, live)
        return not live or not all(each and self._tables.is_displaced(each) for each in places)

    def _went_with_its_function(self, subject: Subject) -> bool:
        """A static local is placed in its section for as long as its function is wanted."""
        catalogue = self._catalogue
        function = catalogue.name(subject).rpartition("::")[0]
        owners = (
            list(map(catalogue.subject, catalogue.rows_called(subject.file, function))) if function else []
        )
        return bool(owners) and all(map(self._image.loss, owners))


def _means(discard: Pattern, section: str) -> bool:
    """Whether a pattern names the section, its family (`.discard.*`), or its very file."""
    stem = globs.literal_prefix(discard.section)
    if discard.section == "*":
        return discard.file.strip("*:") != ""
    rest = section.removeprefix(stem)
    return len(stem) > 1 and (not rest or rest[0] == "." or stem[-1] == ".")
