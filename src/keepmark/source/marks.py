"""The rules for marks: which take effect on a definition, and what is wrong with the others."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keepmark.model.findings import Finding
from keepmark.requests import owner_in
from keepmark.source.entities import Declaration, Entity, Kind, Parsed
from keepmark.source.sites import COPY, MARKS, Site, Syntax
from keepmark.source.text import Preprocessed

NEED_DEFINITION = ("used", "retain")
NEED_FUNCTION = ("constructor", "destructor")
ATTRIBUTES = (Syntax.GNU, Syntax.STANDARD, Syntax.DECLSPEC)  # the ways to write a mark that compilers know


class Definition(NamedTuple):
    """A function or variable, with the marks that reach it from all its declarations."""

    entity: Entity
    sites: tuple[Site, ...]
    file: str
    line: int

    @property
    def marks(self) -> tuple[str, ...]:
        return tuple(mark for mark in MARKS if any(site.mark == mark for site in self.sites))

    @property
    def is_function(self) -> bool:
        return self.entity.kind is Kind.FUNCTION

    def texts(self, mark: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(s.text for s in self.sites if s.mark == mark and s.text is not None))


class Marks:
    """Sorts the marks of one file into `definitions` and `findings`."""

    def __init__(self, source: Preprocessed, sites: Sequence[Site], parsed: Parsed, is_gcc: bool) -> None:
        self._source, self._sites, self._is_gcc = source, sites, is_gcc
        self._entities = parsed.entities
        self._findings: dict[Finding, None] = {}
        self.unread: str | None = None  # why some mark is not followed
        self.definitions = list(
            self._with_copies([found for entity in parsed.entities for found in self._definitions(entity)])
        )
        placed = {number for entity in parsed.entities for number, _ in self._written_on(entity)}
        marked_names = {definition.entity.spelling for definition in self.definitions}
        for number, site in enumerate(sites):
            if site.mark == COPY and not (is_gcc and site.text in marked_names):
                continue
            if number in parsed.sites_on_types and site.mark != COPY:
                self._wrong_subject(site, "", Kind.TYPE)
            elif number not in placed and site.syntax in ATTRIBUTES and site.mark != "annotate":
                file, line = source.place(site.start)
                self.unread = (
                    self.unread or f"keepmark cannot tell what the `{site.mark}` at {file}:{line} is on"
                )

    def _with_copies(self, definitions: list[Definition]) -> Iterator[Definition]:
        """GCC's `copy(name)` stands for the marks that `name` has by then. Other compilers ignore it."""
        by_name: dict[str | None, list[Site]] = {}
        resolved = {}
        for definition in sorted(definitions, key=lambda each: each.sites[0].start):
            sites = [site for site in definition.sites if site.mark != COPY]
            for copy in (site for site in definition.sites if site.mark == COPY and self._is_gcc):
                copied = (site for site in by_name.get(copy.text, ()) if not site.placing)
                sites += (site for site in copied if definition.is_function or site.mark not in NEED_FUNCTION)
            by_name.setdefault(definition.entity.spelling, []).extend(sites)
            resolved[definition] = tuple(sites)
        yield from (each._replace(sites=resolved[each]) for each in definitions if resolved[each])

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(sorted(self._findings, key=lambda finding: (finding.file or "", finding.line or 0)))

    @property
    def sole_owners(self) -> tuple[str, ...]:
        """The owners of which no other file has a copy, unless it sees the same request."""
        by_spelling: dict[str, list[Entity]] = {}
        for entity in self._entities:
            by_spelling.setdefault(entity.spelling, []).append(entity)
        is_sole: dict[str, bool] = {}
        for definition in self.definitions:
            for owner in filter(None, map(owner_in, definition.texts("annotate"))):
                ending = "::" + owner.removeprefix("::")
                alike = by_spelling.get(owner.rpartition("::")[2], [])
                named = [entity for entity in alike if f"::{entity.name}".endswith(ending)]
                is_alone = bool(named) and all(self._has_no_lone_copy(each, definition) for each in named)
                is_sole[owner] = is_sole.get(owner, True) and is_alone
        return tuple(owner for owner in is_sole if is_sole[owner])

    def _has_no_lone_copy(self, owner: Entity, follower: Definition) -> bool:
        if owner.definition is None:
            return False
        file = self._source.place(owner.definition)[0]
        return not owner.is_external or file in (follower.file, self._source.main_file)

    def _definitions(self, entity: Entity) -> Iterator[Definition]:
        sound, doubtful = [], []
        for number, declaration in self._written_on(entity):
            site, is_late = self._sites[number], number in entity.late_sites
            if not self._is_well_formed(site, entity):
                continue
            is_unplaced = (
                entity.kind is Kind.VARIABLE and not declaration.defines and site.mark in NEED_DEFINITION
            )
            if (is_late or is_unplaced) and site.mark != COPY:
                # GCC merges what clang drops, unless the declaration says `extern`.
                doubtful.append((site, is_late, self._is_gcc and not (is_unplaced and declaration.is_extern)))
            else:
                sound.append(site)
        held = {site.mark for site in sound}
        for site, is_late, is_merged in doubtful:
            if not (is_late and site.mark in held):
                self._on_declaration(site, entity, is_late, is_merged, is_repeat=site.mark in held)
        sound += [site for site, _, is_merged in doubtful if is_merged]
        if sound:
            offset = entity.declarations[-1].offset if entity.definition is None else entity.definition
            yield Definition(entity, tuple(sound), *self._source.place(offset))

    def _is_well_formed(self, site: Site, entity: Entity) -> bool:
        if site.mark == COPY:
            return entity.kind in (Kind.FUNCTION, Kind.VARIABLE)
        if site.syntax is Syntax.UNSCOPED:
            spelling = f"[[{'clang' if site.mark == 'annotate' else 'gnu'}::{site.mark}]]"
            message = f"`{site.mark}` on `{entity.name}` is ignored: compilers know it only as `{spelling}`"
            severity = "note" if site.mark == "annotate" else "error"
            self._report("attribute-ignored", site, entity.name, message, f"Write `{spelling}`.", severity)
        elif site.has_argument and site.mark in NEED_DEFINITION:
            message = f"`{site.mark}` on `{entity.name}` has an argument, and takes none"
            self._report("mark-on-wrong-subject", site, entity.name, message, f"Write `{site.mark}` alone.")
        elif entity.kind is Kind.FUNCTION or (
            entity.kind is Kind.VARIABLE and site.mark not in NEED_FUNCTION
        ):
            return True
        else:
            self._wrong_subject(site, entity.name, entity.kind)
        return False

    def _wrong_subject(self, site: Site, name: str, kind: Kind) -> None:
        if site.mark == "annotate" or (site.syntax is Syntax.DECLSPEC and kind is Kind.TYPE):
            return  # these may stand there
        sym = f"`{name}`, which is {kind.value}" if name else kind.value
        if site.mark in NEED_FUNCTION:
            reason, fix = "only a function can be run", "Move the mark to a function."
        elif kind is Kind.AUTOMATIC:
            reason, fix = "it lives on the stack, not in the image", "Make it `static`, or remove the mark."
        else:
            reason = "only functions and variables with static storage are in the image"
            fix = "Move the mark to the start of the variable's or function's definition."
        message = f"`{site.mark}` does nothing on {sym}: {reason}"
        self._report("mark-on-wrong-subject", site, name, message, fix)

    def _on_declaration(
        self, site: Site, entity: Entity, is_late: bool, is_merged: bool, is_repeat: bool
    ) -> None:
        where = "comes after the definition" if is_late else "is on a declaration that defines nothing"
        is_in_header = self._source.place(site.start)[0] != self._source.main_file
        if is_repeat:
            effect, severity = "the definition has its own", "note"
        elif is_merged and entity.definition is not None:
            effect, severity = "GCC takes it, but clang would ignore it", "note"
        elif is_merged and is_in_header:
            effect, severity = "it counts only with GCC, and only where the definition sees it", "note"
        else:
            effect, severity = "it is ignored", "note" if site.mark == "annotate" else "error"
        fix = f"Move `{site.mark}` to the definition of `{entity.name}`"
        if entity.definition is not None:
            fix += " at {}:{}".format(*self._source.place(entity.definition))
        fix = f"Remove this `{site.mark}`" if is_repeat else fix
        message = f"`{site.mark}` on `{entity.name}` {where}: {effect}"
        self._report("mark-on-declaration", site, entity.name, message, fix + ".", severity)

    def _report(
        self, code: str, site: Site, name: str, message: str, fix: str, severity: str = "error"
    ) -> None:
        file, line = self._source.place(site.start)
        self._findings[Finding(code, severity, name or site.mark, file, line, message, fix)] = None

    def _written_on(self, entity: Entity) -> Iterator[tuple[int, Declaration]]:
        """The number of each site, with the declaration that it stands on."""
        for declaration in entity.declarations:
            yield from ((number, declaration) for number in declaration.sites)
        later = [each for each in entity.declarations if each.offset > (entity.definition or 0)]
        for number in entity.late_sites:
            start = self._sites[number].start
            yield number, min(later or entity.declarations, key=lambda each: abs(each.offset - start))
