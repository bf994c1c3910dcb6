"""Asking libclang what each mark is written on.

libclang hides most marks, and drops the misplaced ones that we most want to see. So each is swapped for a
numbered `annotate`, which it accepts on any declaration and shows.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from clang import cindex
from clang.cindex import Cursor, CursorKind, LinkageKind, StorageClass
from xxhash import xxh3_128_digest

from keepmark.errors import KeepmarkError
from keepmark.requests import owner_in
from keepmark.source import cursors
from keepmark.source.entities import Declaration, Dialect, Entity, Kind, Parsed
from keepmark.source.outline import outline
from keepmark.source.sites import Site, Syntax
from keepmark.source.text import Edit, Preprocessed, edited, words_in

TAG = "keepmark:"
FILE_NAME = "unit"
NO_SITE = -1
MOST_OUTLINES = 32
# What an outline that lacks something causes. GCC's extensions cause other errors, in the whole text too.
WANTS_MORE = re.compile("unknown type name|undeclared|incomplete|conflicting|redefinition")
# libclang stops at a module that it cannot load, as it cannot another compiler's, and `module NAME;`
# loads one too. Nor does it show what stands within `export`. Text of the same length replaces these.
MODULE_SYNTAX = re.compile(
    rb"(?m)^[ \t]*(?:(?:export[ \t]+)?import|module(?!\s*;))(?:[ \t]+\w|[ \t]*[:<\"])[^;\n]*;"
    rb"|\bexport\b(?!\s*(?:module\b|\{))"
)
EXPORT_BLOCK = re.compile(rb"\bexport(?=\s*\{)")

STRUCTORS = {CursorKind.CONSTRUCTOR, CursorKind.DESTRUCTOR}
METHODS = {CursorKind.OBJC_INSTANCE_METHOD_DECL: "-", CursorKind.OBJC_CLASS_METHOD_DECL: "+"}
FUNCTIONS = {CursorKind.FUNCTION_DECL, CursorKind.CXX_METHOD, CursorKind.CONVERSION_FUNCTION}
FUNCTIONS |= {CursorKind.FUNCTION_TEMPLATE, *STRUCTORS, *METHODS}
TEMPLATES = {CursorKind.CLASS_TEMPLATE, CursorKind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION}
TEMPLATES |= {CursorKind.FUNCTION_TEMPLATE}
C_TYPES = {CursorKind.STRUCT_DECL, CursorKind.UNION_DECL, CursorKind.ENUM_DECL, CursorKind.TYPEDEF_DECL}
BRACED = {CursorKind.NAMESPACE, CursorKind.CLASS_DECL, CursorKind.STRUCT_DECL, CursorKind.UNION_DECL}
BRACED |= {CursorKind.ENUM_DECL, CursorKind.CLASS_TEMPLATE, CursorKind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION}
WRONG_SUBJECTS = {
    CursorKind.PARM_DECL: Kind.PARAMETER,
    CursorKind.FIELD_DECL: Kind.FIELD,
    CursorKind.OBJC_IVAR_DECL: Kind.FIELD,
    CursorKind.OBJC_PROPERTY_DECL: Kind.FIELD,
    CursorKind.ENUM_CONSTANT_DECL: Kind.ENUMERATOR,
    CursorKind.NAMESPACE: Kind.NAMESPACE,
}


# Files whose only marks come from the same headers have the same outline.
_outlines: dict[object, Parsed | None] = {}


def parse(source: Preprocessed, sites: Sequence[Site], dialect: Dialect) -> Parsed:
    """The entities that the sites are written on, each with all its declarations."""
    marks, wanted = [site.start for site in sites], set(map(os.fsencode, _owner_names(sites)))
    has_pragmas = any(site.placing for site in sites)  # they bear on definitions that an outline would cut
    for is_deep in (False, True) if dialect.language == "c" and not has_pragmas else ():
        if (cuts := outline(source, marks, wanted, is_deep)) is None:
            break
        text = TaggedText(source, sites, cuts)
        key = xxh3_128_digest(text.tagged), text.own_parts(), dialect, tuple(sorted(wanted)), is_deep
        if key not in _outlines:
            if len(_outlines) >= MOST_OUTLINES:
                del _outlines[next(iter(_outlines))]
            _outlines[key] = _parsed_outline(text, sites, dialect, is_deep)
        if parsed := _outlines[key]:
            return text.in_original(parsed)
    text = TaggedText(source, sites, [])
    return text.in_original(_parsed(_translation_unit(text.tagged, dialect), text, sites, dialect))


def _parsed_outline(
    text: "TaggedText", sites: Sequence[Site], dialect: Dialect, is_deep: bool
) -> Parsed | None:
    """None if the outline lacks something."""
    unit = _translation_unit(text.tagged, dialect)
    errors = (each.spelling for each in unit.diagnostics if each.severity >= cindex.Diagnostic.Error)
    if any(not is_deep or WANTS_MORE.search(error) for error in errors):
        return None
    parsed = _parsed(unit, text, sites, dialect)
    return parsed if _placed(parsed) == set(range(len(sites))) else None


def _placed(parsed: Parsed) -> set[int]:
    written = (declaration.sites for entity in parsed.entities for declaration in entity.declarations)
    return set(parsed.sites_on_types).union(*written, *(entity.late_sites for entity in parsed.entities))


def _parsed(
    unit: cindex.TranslationUnit, text: "TaggedText", sites: Sequence[Site], dialect: Dialect
) -> Parsed:
    walk = Walk(text, is_c=not dialect.is_cxx)
    walk.owner_names = _owner_names(sites)
    walk.visit_children(unit.cursor)
    late: dict[int, list[int]] = {}
    on_types = []
    for diagnostic in unit.diagnostics:
        site = text.site_at(cursors.offset(diagnostic.location))
        if site is None:
            continue
        if "must precede definition" in diagnostic.spelling and len(diagnostic.children):
            definition = Cursor.from_location(unit, diagnostic.children[0].location)
            late.setdefault(_identity(definition), []).append(site)
            walk.marked_names.add(definition.spelling)
        elif "applied to types" in diagnostic.spelling:
            on_types.append(site)
    walk.visit_unmarked_scopes()
    return Parsed(list(walk.entities(late)), on_types)


def _owner_names(sites: Sequence[Site]) -> set[str]:
    owners = (owner_in(site.text or "") for site in sites if site.mark == "annotate")
    return {owner.rpartition("::")[2].strip() for owner in owners if owner}


def _translation_unit(text: bytes, dialect: Dialect) -> cindex.TranslationUnit:
    if dialect.is_cxx and re.search(rb"\n[ \t]*(?:export[ \t]+)?(?:import|module)\b", text):
        text = EXPORT_BLOCK.sub(b"_BLOCK", MODULE_SYNTAX.sub(lambda found: b" " * len(found[0]), text))
    common = ["-x", dialect.language, "-undef", "-nostdinc", "-ferror-limit=0", "-fno-spell-checking"]
    common += ["-Wno-everything", "-Wignored-attributes", "-Wsystem-headers", "-fbracket-depth=2048"]
    common += ['-D_BLOCK=extern "C++"']
    # GCC has targets that clang lacks. Any other gives the same declarations.
    for target in ([f"--target={dialect.target}"], ["--target=i386-elf"]):
        try:
            return cindex.Index.create().parse(
                FILE_NAME, [*common, *target, *dialect.options], [(FILE_NAME, text)]
            )
        except cindex.TranslationUnitLoadError:
            continue
    raise KeepmarkError(f"libclang cannot parse {dialect.language} for {dialect.target}")


class TaggedText:
    """The text with a numbered annotation for each mark, and the way back to the original's offsets."""

    def __init__(self, source: Preprocessed, sites: Sequence[Site], cuts: list[Edit]) -> None:
        self.source = source
        self._pragmas = [(number, site) for number, site in enumerate(sites) if site.placing]
        self.has_pragmas = bool(self._pragmas)
        sites = sites[: len(sites) - len(self._pragmas)]
        numbered = [(edit, number) for number, site in enumerate(sites) for edit in _edits(site, number)]
        # A line marker may stand within a mark, which is replaced whole.
        marks = [offset for site in sites for offset in (site.start, site.end)]
        numbered += [(cut, NO_SITE) for cut in cuts if not (cut[0] and bisect_right(marks, cut[0]) % 2)]
        numbered.sort()
        edits = [edit for edit, _ in numbered]
        self.tagged = edited(source.text, edits)
        self._growth = [0, *accumulate(len(new) - (end - start) for start, end, new in edits)]
        starts = [start + growth for (start, _, _), growth in zip(edits, self._growth, strict=False)]
        self._ends = [start + len(new) for start, (_, _, new) in zip(starts, edits, strict=True)]
        self._tags = [
            (start, end, number)
            for start, end, (_, number) in zip(starts, self._ends, numbered, strict=True)
            if number != NO_SITE
        ]
        self._tag_starts = [start for start, _, _ in self._tags]

    def original(self, offset: int) -> int:
        return offset - self._growth[bisect_right(self._ends, offset)]

    def in_original(self, parsed: Parsed) -> Parsed:
        """With offsets in the original text."""
        entities = [
            entity._replace(
                declarations=tuple(
                    each._replace(offset=self.original(each.offset)) for each in entity.declarations
                ),
                definition=entity.definition and self.original(entity.definition),
                mentions=tuple(map(self.original, entity.mentions)),
            )
            for entity in parsed.entities
        ]
        return parsed._replace(entities=entities)

    def is_own(self, start: int, end: int) -> bool:
        return self.source.has_own_text(self.original(start), self.original(end))

    def own_parts(self) -> bytes:
        """For the text after each edit, whether it lies outside system headers."""
        return bytes(self.is_own(end, end) for end in self._ends)

    def site_at(self, offset: int) -> int | None:
        index = bisect_right(self._tag_starts, offset) - 1
        return self._tags[index][2] if index >= 0 and offset < self._tags[index][1] else None

    def pragmas_over(self, start: int, end: int) -> tuple[int, ...]:
        """The numbers of those that hold anywhere in this range."""
        if not self.has_pragmas:
            return ()
        start, end = self.original(start), self.original(end)
        return tuple(number for number, site in self._pragmas if site.start <= end and start < site.end)

    def sites_within(self, start: int, end: int) -> set[int]:
        first, last = bisect_left(self._tag_starts, start), bisect_right(self._tag_starts, end)
        return {number for _, _, number in self._tags[first:last]}


def _edits(site: Site, number: int) -> Iterator[Edit]:
    tag = f'annotate("{TAG}{number}")'.encode()
    if site.syntax is Syntax.GNU:
        yield site.start, site.end, tag
        return
    yield site.start, site.end, b""
    added = b" __attribute__((%s))" if site.syntax is Syntax.DECLSPEC else b"[[clang::%s]]"
    yield site.specifier_end, site.specifier_end, added % tag


class Walk:
    """Gathers the declarations outside system headers. It enters only the bodies that hold a mark."""

    def __init__(self, text: TaggedText, is_c: bool) -> None:
        self.text = text
        self.is_c = is_c
        self.found: list[tuple[Cursor, Kind, tuple[int, ...]]] = []
        self.marked_names: set[str] = set()
        self.owner_names: set[str] = set()
        self._static_locals: dict[tuple[int, str], dict[int, set[int]]] = {}
        self._seen: set[tuple[int, int]] = set()
        self._unmarked_scopes: list[tuple[Cursor, int, int]] = []

    def visit_children(self, parent: Cursor) -> None:
        pending = cursors.children(parent)[::-1]
        while pending:
            cursor = pending.pop()
            kind = cursors.kind(cursor)
            if cursors.is_leaf(kind):
                continue
            start, end = cursors.span(cursor)
            sites = self.text.sites_within(start, end)
            is_declaration = cursors.is_declaration(kind)
            is_scope = is_declaration and kind not in FUNCTIONS and kind != CursorKind.VAR_DECL
            is_c_type = self.is_c and kind in C_TYPES  # it holds no function or variable
            if not self.text.is_own(start, end):
                continue
            if is_declaration:
                identity = cursors.hash_of(cursor), cursors.place(cursor)
                if identity in self._seen:  # a type is also a child of each variable declared with it
                    continue
                self._seen.add(identity)
                sites.difference_update(self._note(cursor, kind))
            # A pragma places the static locals of the functions after it too.
            if self.text.pragmas_over(start, end) and (is_scope or b"static" in self.text.tagged[start:end]):
                sites.add(NO_SITE)
            if kind in BRACED and not (self.is_c or sites):
                self._unmarked_scopes.append((cursor, start, end))
            elif (is_scope and not is_c_type) or kind == CursorKind.DECL_STMT or sites:
                pending += cursors.children(cursor)[::-1]

    def visit_unmarked_scopes(self) -> None:
        """Most of a C++ file. One matters only if it may declare a marked name again."""
        names = [name.encode() for name in self.marked_names | self.owner_names]
        words = {word for name in names for word in words_in(name)[:1]}  # `operator` for `operator==`
        is_spelled_alike = all(name.isascii() for name in names)
        while self._unmarked_scopes:
            scope, start, end = self._unmarked_scopes.pop()
            if not (is_spelled_alike and words.isdisjoint(words_in(self.text.tagged[start:end]))):
                self.visit_children(scope)
        self.found.sort(key=lambda each: cursors.place(each[0]))

    def _note(self, cursor: Cursor, form: CursorKind) -> tuple[int, ...]:
        """Gives the numbers of the marks on it."""
        # A template's attributes belong to the declaration within it.
        tags = tuple(_tags(cursor)) if cursors.has_attributes(cursor) or form in TEMPLATES else ()
        kind = _kind(cursor, form)
        pragmas = self.text.pragmas_over(*[cursors.place(cursor)] * 2) if self.text.has_pragmas else ()
        if pragmas and kind in (Kind.FUNCTION, Kind.VARIABLE) and self._defines(cursor):
            tags += pragmas
        if tags or kind in (Kind.FUNCTION, Kind.VARIABLE):
            self.found.append((cursor, kind, tags))
        if tags:
            self.marked_names.add(cursor.spelling)
        return tags

    def entities(self, late: dict[int, list[int]]) -> Iterator[Entity]:
        groups: dict[int, list[tuple[Cursor, Kind, tuple[int, ...]]]] = {}
        for cursor, kind, tags in self.found:
            if cursor.spelling in self.marked_names or cursor.spelling in self.owner_names:
                groups.setdefault(_identity(cursor), []).append((cursor, kind, tags))
        for identity, group in groups.items():
            is_owner = group[0][0].spelling in self.owner_names
            if is_owner or identity in late or any(tags for _, _, tags in group):
                yield self._entity(group, tuple(late.get(identity, ())))

    def _entity(self, group: list[tuple[Cursor, Kind, tuple[int, ...]]], late: tuple[int, ...]) -> Entity:
        declarations = []
        inherited: set[int] = set()
        for cursor, _, tags in group:
            written = tuple(sorted(set(tags) - inherited))
            inherited.update(tags)
            # clang places a method at its `-` or `+`, and libclang at its selector.
            place = cursor.extent.start if cursor.kind in METHODS else cursor.location
            is_extern = cursor.kind == CursorKind.VAR_DECL and cursor.storage_class == StorageClass.EXTERN
            declarations.append(Declaration(cursors.offset(place), self._defines(cursor), is_extern, written))
        cursor, kind, _ = next((item for item in group if item[0].is_definition()), group[-1])
        scopes = list(_scopes(cursor))
        is_template = cursor.kind == CursorKind.UNEXPOSED_DECL or any(
            scope.kind in TEMPLATES for scope in (cursor, *scopes)
        )
        is_local = cursor.linkage == LinkageKind.NO_LINKAGE and cursor.kind == CursorKind.VAR_DECL
        # clang crashes when asked to mangle what depends on a template's arguments.
        has_symbol = kind in (Kind.FUNCTION, Kind.VARIABLE) and not is_template and cursor.kind not in METHODS
        is_unnamed = not has_symbol or (is_local and self.is_c)
        entity = Entity(
            kind=kind,
            name=_qualified_name(cursor, scopes),
            spelling=cursor.spelling,
            symbol=None if is_unnamed else cursors.symbol(cursor),
            is_external=cursor.linkage == LinkageKind.EXTERNAL,
            is_template=is_template,
            is_static_local=is_local,
            is_structor=cursor.kind in STRUCTORS,
            declarations=tuple(declarations),
            definition=cursors.place(cursor)
            if cursor.is_definition()
            else next((declared.offset for declared in declarations if declared.defines), None),
            late_sites=late,
            storage="text" if kind is Kind.FUNCTION else cursors.storage(cursor),
            elements=cursors.elements(cursor) if kind is Kind.VARIABLE else None,
        )
        return self._with_twins(entity, cursor) if is_local and kind is Kind.VARIABLE else entity

    def _with_twins(self, entity: Entity, cursor: Cursor) -> Entity:
        key = cursors.offset(cursor.semantic_parent.location), entity.spelling
        if key not in self._static_locals:
            self._static_locals[key] = _static_locals(
                cursor.semantic_parent, entity.spelling, self.text.tagged
            )
        family, own = self._static_locals[key], cursors.place(cursor)
        return entity._replace(
            mentions=tuple(sorted(family.get(own, ()))),
            twins_before=sum(offset < own for offset in family),
            twins=len(family) - 1,
        )

    def _defines(self, cursor: Cursor) -> bool:
        if cursor.kind == CursorKind.UNEXPOSED_DECL:
            return True
        is_tentative = (
            self.is_c and cursor.kind == CursorKind.VAR_DECL and cursor.storage_class != StorageClass.EXTERN
        )
        return bool(is_tentative or cursor.is_definition())


def _static_locals(function: Cursor, spelling: str, text: bytes) -> dict[int, set[int]]:
    """The function's static locals of this name: for the offset of each, all offsets that mention it."""
    name = spelling.encode()
    found: dict[int, set[int]] = {}
    pending = cursors.children(function)
    while pending:
        cursor = pending.pop()
        if text.find(name, *cursors.span(cursor)) < 0:
            continue
        pending += cursors.children(cursor)
        if cursor.kind in (CursorKind.VAR_DECL, CursorKind.DECL_REF_EXPR) and cursor.spelling == spelling:
            variable = cursor.referenced
            is_own = variable is not None and variable.semantic_parent == function
            if is_own and variable.storage_class != StorageClass.EXTERN and cursors.has_storage(variable):
                found.setdefault(cursors.offset(variable.location), set()).add(cursors.place(cursor))
    return found


def _kind(cursor: Cursor, form: CursorKind) -> Kind:
    if form in FUNCTIONS:
        return Kind.FUNCTION
    if form == CursorKind.VAR_DECL:
        return Kind.VARIABLE if cursors.has_storage(cursor) else Kind.AUTOMATIC
    if form == CursorKind.UNEXPOSED_DECL and cursor.spelling:  # a variable template
        return Kind.VARIABLE
    return WRONG_SUBJECTS.get(form, Kind.TYPE)


def _tags(cursor: Cursor) -> Iterator[int]:
    for child in cursors.children(cursor):
        if cursors.kind(child) == CursorKind.ANNOTATE_ATTR and child.spelling.startswith(TAG):
            yield int(child.spelling.removeprefix(TAG))


def _identity(cursor: Cursor) -> int:
    return cursors.offset(cursor.canonical.location)


def _scopes(cursor: Cursor) -> Iterator[Cursor]:
    """What the cursor is declared in, innermost first."""
    parent = cursor.semantic_parent
    while parent is not None and parent.kind.is_declaration():
        yield parent
        parent = parent.semantic_parent


def _qualified_name(cursor: Cursor, scopes: list[Cursor]) -> str:
    names = []
    for part in (cursor, *scopes):
        if part.kind in METHODS:
            names.append(f"{METHODS[part.kind]}[{_class_name(part.semantic_parent)} {part.spelling}]")
            break
        if part.kind == CursorKind.NAMESPACE:
            names.append(part.spelling or "(anonymous namespace)")
        elif part.kind != CursorKind.LINKAGE_SPEC:
            names.append("(unnamed)" if part.is_anonymous() else part.spelling)
    return "::".join(reversed(names))


def _class_name(container: Cursor) -> str:
    classes = (
        child.spelling for child in container.get_children() if child.kind == CursorKind.OBJC_CLASS_REF
    )
    is_category = container.kind in (CursorKind.OBJC_CATEGORY_DECL, CursorKind.OBJC_CATEGORY_IMPL_DECL)
    return f"{next(classes, '')}({container.spelling})" if is_category else str(container.spelling)
