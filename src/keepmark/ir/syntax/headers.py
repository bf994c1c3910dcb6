"""The grammar of functions' headers, parameters, variables, aliases and ifuncs: text to clauses."""

from functools import lru_cache

from keepmark.ir.syntax.clauses import Clause, Clauses
from keepmark.ir.syntax.cursor import Cursor
from keepmark.ir.syntax.keywords import ATTRIBUTES, CONVENTION, LINKAGES, VISIBILITIES, words

QUALIFIERS = (
    dict.fromkeys(LINKAGES, "linkage")
    | dict.fromkeys(VISIBILITIES, "visibility")
    | dict.fromkeys(["dso_local", "dso_preemptable"], "preemption")
    | dict.fromkeys(["dllimport", "dllexport"], "dll")
    | dict.fromkeys(["unnamed_addr", "local_unnamed_addr"], "unnamed_addr")
    | {word: word for word in ["thread_local", "addrspace", "externally_initialized"]}
)
_STATEMENT_WORDS = words(
    "define declare attributes target source_filename module deplibs uselistorder uselistorder_bb"
)
_ALIASEE_OPERATORS = ("bitcast", "getelementptr", "addrspacecast", "inttoptr")


class _Row:
    """Clauses as they are read."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.clauses: list[Clause] = []
        self._done = cursor.end

    def add(self, kind: str, start: int) -> None:
        """All that the cursor has passed since `start` is one clause."""
        text, end = self.cursor.text, self.cursor.end
        self.clauses.append(Clause(kind, text[self._done : start], text[start:end]))
        self._done = end

    def add_token(self, kind: str) -> None:
        start = self.cursor.start
        self.cursor.take()
        self.add(kind, start)

    def add_type(self) -> None:
        start = self.cursor.start
        self.cursor.take_type()
        self.add("type", start)

    def add_attribute(self, kind: str) -> None:
        start = self.cursor.start
        skip_attribute(self.cursor)
        self.add(kind, start)

    def add_attachment(self) -> None:
        start = self.cursor.start
        self.cursor.take()
        self.cursor.skip_metadata()
        self.add("attachment", start)

    def add_qualifiers(self) -> None:
        cursor = self.cursor
        while kind := QUALIFIERS.get(cursor.token):
            start = cursor.start
            cursor.take()
            if kind == "addrspace" or (kind == "thread_local" and cursor.token == "("):
                cursor.skip_parentheses()
            self.add(kind, start)

    def add_property(self) -> bool:
        """Read a section, comdat or the like, if one is next."""
        cursor = self.cursor
        start, word = cursor.start, cursor.token
        if word in ("section", "partition", "gc", "code_model"):
            cursor.take()
            cursor.expect_kind("string", "a string")
        elif word in ("prefix", "prologue", "personality"):
            cursor.take()
            cursor.take_type()
            cursor.take_constant()
        elif word == "align":
            skip_attribute(cursor)
        elif cursor.accept("comdat"):
            if cursor.accept("("):
                cursor.expect_kind("comdat", "a comdat, such as $name")
                cursor.expect(")")
        else:
            return False
        self.add("property" if word == "code_model" else word, start)
        return True


def skip_attribute(cursor: Cursor) -> None:
    kind, token = cursor.kind, cursor.take()
    if kind == "string":
        if cursor.accept("="):
            cursor.expect_kind("string", "a string")
    elif kind == "word":
        if cursor.token == "(":
            cursor.skip_brackets()
        elif token in ("align", "cc") or (token == "alignstack" and cursor.token == "="):
            cursor.accept("=")
            if not cursor.token.isdecimal() or len(cursor.token) > 20:
                raise cursor.expected("a whole number")
            cursor.take()


@lru_cache(maxsize=4096)
def split_attributes(text: str) -> tuple[str, ...]:
    cursor = Cursor(text)
    texts = []
    while cursor.kind != "end":
        start = cursor.start
        skip_attribute(cursor)
        texts.append(text[start : cursor.end])
    return tuple(texts)


def _at_trailing_attribute(cursor: Cursor) -> bool:
    """Nothing marks the end of a declaration, so an unknown word on a new line is no attribute."""
    if cursor.kind != "word":
        return cursor.kind in ("string", "group")
    return cursor.token in ATTRIBUTES or not (
        cursor.token in _STATEMENT_WORDS or cursor.on_new_line() or cursor.at_type()
    )


def _read_before_name(row: _Row) -> None:
    cursor = row.cursor
    while cursor.kind == "metadata":
        row.add_attachment()
    row.add_qualifiers()
    while cursor.kind in ("word", "string") and not cursor.at_type() and cursor.token not in _STATEMENT_WORDS:
        row.add_attribute("convention" if CONVENTION.fullmatch(cursor.token) else "return-attribute")
    row.add_type()


def _read_after_parameters(row: _Row, is_definition: bool) -> None:
    cursor = row.cursor
    row.add_qualifiers()
    while True:
        if row.add_property():
            continue
        if _at_trailing_attribute(cursor) or (
            is_definition and cursor.kind == "word" and cursor.following() == "{"
        ):
            row.add_attribute("attribute")
        elif is_definition and cursor.kind == "metadata":
            row.add_attachment()
        else:
            return


def read_function(cursor: Cursor) -> Clauses:
    """From `define` or `declare` up to any body."""
    row = _Row(cursor)
    is_definition = cursor.token == "define"
    row.add_token("keyword")
    _read_before_name(row)
    if cursor.kind != "global":
        raise cursor.expected("a function's name")
    row.add_token("name")
    start = cursor.start
    _read_parameters(cursor)
    row.add("parameters", start)
    _read_after_parameters(row, is_definition)
    return tuple(row.clauses)


@lru_cache(maxsize=4096)
def clauses_before_name(text: str) -> Clauses:
    row = _Row(Cursor(text))
    _read_before_name(row)
    row.cursor.expect_end()
    return tuple(row.clauses)


@lru_cache(maxsize=4096)
def clauses_after_parameters(text: str) -> Clauses:
    row = _Row(Cursor(text))
    _read_after_parameters(row, is_definition=False)
    row.cursor.expect_end()
    return tuple(row.clauses)


@lru_cache(maxsize=4096)
def parameter_clauses(text: str) -> tuple[Clauses, ...]:
    """The clauses of each parameter in `(...)`, and last a row for the rest. Joined, they are `text`."""
    return _read_parameters(Cursor(text))


def _read_parameters(cursor: Cursor) -> tuple[Clauses, ...]:
    row = _Row(cursor)
    parameters: list[Clauses] = []
    cursor.expect("(")
    while cursor.token not in (")", "...") or (parameters and cursor.token == ")"):
        row.add_type()
        while cursor.kind in ("word", "string") and not cursor.at_type():
            row.add_attribute("attribute")
        if cursor.kind == "local":
            row.add_token("name")
        parameters.append(tuple(row.clauses))
        row.clauses.clear()
        if cursor.token == ")":
            break
        cursor.expect(",", ")")
    if cursor.token == "...":
        row.add_token("ellipsis")
    start = cursor.start
    cursor.expect(")")
    row.add("end", start)
    return (*parameters, tuple(row.clauses))


def read_variable(cursor: Cursor) -> Clauses:
    """A variable, an alias or an ifunc."""
    row = _Row(cursor)
    row.add_token("name")
    if cursor.token != "=":
        raise cursor.expected("'='")
    row.add_token("equals")
    is_declaration = cursor.token in ("external", "extern_weak")
    row.add_qualifiers()
    start = cursor.start
    keyword = cursor.expect("global", "constant", "alias", "ifunc")
    row.add("keyword", start)
    row.add_type()
    is_indirect = keyword in ("alias", "ifunc")
    if is_indirect:
        cursor.expect(",")
    if is_indirect or not is_declaration:
        start = cursor.start
        if is_indirect and cursor.token not in _ALIASEE_OPERATORS:
            cursor.take_type()
        cursor.take_constant()
        row.add("value", start)
    while cursor.accept(","):
        if cursor.kind == "metadata":
            row.add_attachment()
        elif "sanitize" in cursor.token and cursor.kind == "word":
            row.add_token("property")
        elif not row.add_property():
            raise cursor.expected("'section', 'comdat', 'align' or metadata")
    while cursor.kind in ("string", "group") or cursor.token in ATTRIBUTES:
        row.add_attribute("attribute")
    return tuple(row.clauses)
