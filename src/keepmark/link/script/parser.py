"""Linker script text to a `Script`."""

import re
from collections.abc import Callable

from keepmark.link.script.expression import SECTION_TYPE, Expression, parse_expression
from keepmark.link.script.model import Assignment, Pattern, Place, Region, Script
from keepmark.link.script.scanner import Scanner

MAX_INCLUDES = 1000

ASSIGNED = re.compile(r'("[^"]*"|[\w.$\\][\w.$\\/~@-]*?)\s*(<<|>>|[-+*/&|^])?=(?!=)')
PROVIDE = re.compile(r"(PROVIDE_HIDDEN|PROVIDE|HIDDEN)\s*(?=\()")
INCLUDE = re.compile(r"INCLUDE\b")
ASSERT = re.compile(r"ASSERT\s*(?=\()")
ENTRY = re.compile(r"ENTRY\s*(?=\()")
KEEP = re.compile(r"KEEP\s*(?=\()")
DATA = re.compile(r"(?:BYTE|SHORT|LONG|QUAD|SQUAD|FILL)\s*(?=\()")
WITHOUT_EFFECT = re.compile(
    r'(?:SORT\w*\s*\(\s*CONSTRUCTORS\s*\)|(?:CONSTRUCTORS|CREATE_OBJECT_SYMBOLS|LINKER_VERSION)\b|ASCIZ\s*"[^"]*")'
)
FLAGS = re.compile(r"INPUT_SECTION_FLAGS\s*\(([^)]*)\)")
EXCLUDE = re.compile(r"EXCLUDE_FILE\s*(?=\()")
SORT = re.compile(r"(?:SORT(?:_BY_NAME|_BY_ALIGNMENT|_BY_INIT_PRIORITY|_NONE)?|REVERSE)\s*(?=\()")
NAME = re.compile(r'"[^"]*"|[^\s:(){};,=<>"]+')
LOAD_REGION = re.compile(r"AT\s*>")
REGION_ATTRIBUTES = re.compile(r"\(([^)]*)\)")
SECTION_FLAGS = {
    "WRITE": 0x1,
    "ALLOC": 0x2,
    "EXECINSTR": 0x4,
    "MERGE": 0x10,
    "STRINGS": 0x20,
    "INFO_LINK": 0x40,
    "LINK_ORDER": 0x80,
    "OS_NONCONFORMING": 0x100,
    "GROUP": 0x200,
    "TLS": 0x400,
    "COMPRESSED": 0x800,
    "GNU_RETAIN": 0x200000,
    "ARM_PURECODE": 0x20000000,
    "PPC_VLE": 0x10000000,
    "EXCLUDE": 0x80000000,
}
BARE_COMMANDS = {
    "FORCE_COMMON_ALLOCATION",
    "INHIBIT_COMMON_ALLOCATION",
    "FORCE_GROUP_ALLOCATION",
    "FLOAT",
    "NOFLOAT",
}

# Given the name after INCLUDE, returns the file's path and text.
Include = Callable[[str], tuple[str, str]]


class Parser:
    """Adds each script that it reads to `script`."""

    def __init__(self, script: Script, include: Include) -> None:
        self.script = script
        self._include = include
        self._includes = 0

    def read(self, path: str, text: str) -> None:
        scanner = Scanner(path, text)
        while not scanner.at_end:
            self._statement(scanner, self._command)

    def _block(self, scanner: Scanner, item: Callable[[Scanner], None]) -> None:
        scanner.expect("{")
        with scanner.nested():
            while not scanner.accept("}"):
                self._statement(scanner, item)

    def _statement(self, scanner: Scanner, item: Callable[[Scanner], None]) -> None:
        """What may stand anywhere, or else an `item` of the place."""
        if scanner.accept(";") or scanner.accept(","):
            return
        if scanner.take(INCLUDE):
            self._included(scanner, item)
        elif wrapper := scanner.take(PROVIDE):
            scanner.expect("(")
            self._assignment(scanner, "PROVIDE" in wrapper[1], "HIDDEN" in wrapper[1])
            scanner.expect(")")
        elif scanner.peek(ASSERT):
            self._expression(scanner, bracketed=True)
        elif scanner.take(ENTRY):
            scanner.expect("(")
            self.script.entry = scanner.word()
            scanner.expect(")")
        elif scanner.peek(ASSIGNED):
            self._assignment(scanner, is_provided=False, is_hidden=False)
        else:
            item(scanner)

    def _included(self, scanner: Scanner, item: Callable[[Scanner], None]) -> None:
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise scanner.error(f"more than {MAX_INCLUDES} files are included")
        with scanner.nested():
            inner = Scanner(*self._include(scanner.word("a file's name")), scanner.depth)
            while not inner.at_end:
                self._statement(inner, item)

    def _assignment(self, scanner: Scanner, is_provided: bool, is_hidden: bool) -> None:
        place = Place(scanner.path, scanner.line)
        target = scanner.take(ASSIGNED)
        if not target:
            raise scanner.expected("an assignment")
        name, value = target[1].strip('"'), parse_expression(scanner)
        if name == ".":
            self.script.other_expressions.append(value)
            return
        if target[2]:
            value = Expression(target[2], (Expression("symbol", name=name), value))
        self.script.assignments.append(Assignment(name, value, is_provided, is_hidden, place))

    def _expression(self, scanner: Scanner, bracketed: bool = False) -> None:
        """With `bracketed`, it ends at its bracket: `LONG(1) *(.a)` is no product."""
        if not bracketed:
            self.script.other_expressions.append(parse_expression(scanner))
            return
        scanner.take(ASSERT)
        scanner.expect("(")
        self._expression(scanner)
        if scanner.accept(","):
            scanner.word("a message")
        scanner.expect(")")

    def _command(self, scanner: Scanner) -> None:
        command = scanner.word("a command", NAME)
        if command in ("SECTIONS", "OVERWRITE_SECTIONS"):
            self._block(scanner, self._output_section)
        elif command == "MEMORY":
            self._block(scanner, self._region)
        elif command == "PHDRS":
            scanner.expect("{")
            scanner.skip_brackets("{", "}")
        elif command == "VERSION":
            self._block(scanner, self.script.versions.read_version)
        elif command == "INSERT":
            scanner.word("AFTER or BEFORE")
            scanner.word("an output section")
        elif command not in BARE_COMMANDS:
            scanner.expect("(")
            self._arguments(scanner, command)

    def _arguments(self, scanner: Scanner, command: str) -> None:
        if command in ("INPUT", "GROUP", "STARTUP", "AS_NEEDED", "LIB"):
            while not scanner.accept(")"):
                word = "" if scanner.accept(",") else scanner.word("a file or `)`")
                if word == "AS_NEEDED" and scanner.accept("("):
                    with scanner.nested():
                        self._arguments(scanner, word)
                elif word:
                    self.script.inputs.append(word)
        elif command == "EXTERN":
            self.script.externs += scanner.words()
        elif command == "SEARCH_DIR":
            self.script.search_folders += scanner.words()
        else:
            scanner.skip_brackets("(", ")")

    def _region(self, scanner: Scanner) -> None:
        name = scanner.word("a region's name", NAME)
        attributes = scanner.take(REGION_ATTRIBUTES)
        scanner.expect(":")
        bounds = []
        for key in ("ORIGIN", "LENGTH"):
            scanner.accept(",")
            scanner.word(key, NAME)
            scanner.expect("=")
            bounds.append(parse_expression(scanner))
        self.script.regions.append(Region(name, attributes[1] if attributes else "", *bounds))

    def _output_section(self, scanner: Scanner) -> None:
        name = scanner.word("an output section or `}`", NAME)
        if name == "CLASS" and scanner.accept("("):
            scanner.words()
        else:
            self._section_header(scanner)
        if name == "OVERLAY":
            self._block(scanner, lambda inner: self._section_body(inner, inner.word(pattern=NAME)))
            self._section_trailer(scanner)
        else:
            self._section_body(scanner, name)

    def _section_header(self, scanner: Scanner) -> None:
        while not scanner.accept(":"):
            if scanner.take(SECTION_TYPE):
                scanner.skip_brackets("(", ")")
            else:
                self._expression(scanner)
        while scanner.take(NAME):  # AT(...), ALIGN(...), ONLY_IF_RO and the like
            if scanner.text.startswith("(", scanner.position):
                self._expression(scanner, bracketed=True)

    def _section_body(self, scanner: Scanner, name: str) -> None:
        self._block(scanner, lambda inner: self._section_item(inner, name))
        self._section_trailer(scanner)

    def _section_trailer(self, scanner: Scanner) -> None:
        while scanner.accept(">") or scanner.take(LOAD_REGION) or scanner.accept(":"):
            scanner.word("a region or segment", NAME)
        if scanner.accept("="):
            self._expression(scanner)

    def _section_item(self, scanner: Scanner, output: str) -> None:
        if scanner.take(DATA):
            self._expression(scanner, bracketed=True)
        elif scanner.take(KEEP):
            scanner.expect("(")
            self._description(scanner, output, keep=True)
            scanner.expect(")")
        elif not scanner.take(WITHOUT_EFFECT):
            self._description(scanner, output, keep=False)

    def _description(self, scanner: Scanner, output: str, keep: bool) -> None:
        place = Place(scanner.path, scanner.line)
        flags = _flags(scanner)
        file, excluded = _wildcard(scanner, "an input section description or `}`")
        sections = []
        if scanner.accept("("):
            while not scanner.accept(")"):
                if not scanner.accept(","):
                    sections.append(_wildcard(scanner, "a section's name or `)`"))
        for section, also_excluded in sections or [("*", ())]:
            self.script.patterns.append(
                Pattern(output, file, section, excluded + also_excluded, *flags, keep, place)
            )


def _flags(scanner: Scanner) -> tuple[int, int]:
    """The flags that a section must have, and those that it must not."""
    bits = {"": 0, "!": 0}
    if found := scanner.take(FLAGS):
        for negation, name in re.findall(r"(!?)\s*(?:SHF_)?(\w+)", found[1]):
            if name not in SECTION_FLAGS and not re.fullmatch(r"0x[\da-fA-F]{1,16}|[1-9]\d{0,19}", name):
                raise scanner.error(f"unknown section flag {name}")
            bits[negation] |= SECTION_FLAGS.get(name) or int(name, 0)
    return bits[""], bits["!"]


def _wildcard(scanner: Scanner, what: str) -> tuple[str, tuple[str, ...]]:
    """A wildcard inside any sorting, and the files excluded from it."""
    excluded: list[str] = []
    sorts = 0
    while found := scanner.take(EXCLUDE) or scanner.take(SORT):
        scanner.expect("(")
        if found.re is EXCLUDE:
            excluded += scanner.words()
        else:
            sorts += 1
    wildcard = scanner.word(what)
    for _ in range(sorts):
        scanner.expect(")")
    return wildcard, tuple(excluded)
