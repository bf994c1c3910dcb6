"""Linker script text to a `Script`."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from keepmark.link.script.descriptions import read_description, read_flags
from keepmark.link.script.expression import SECTION_TYPE, Expression, parse_expression
from keepmark.link.script.model import Assignment, Datum, Output, Pattern, Place, Region, Script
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
CLASS = re.compile(r"CLASS\s*\(")
NAME = re.compile(r'"[^"]*"|[^\s:(){};,=<>"]+')
LOAD_REGION = re.compile(r"AT\s*>")
REGION_ATTRIBUTES = re.compile(r"\(([^)]*)\)")
RAW_FORMATS = ("binary", "srec", "symbolsrec", "ihex", "verilog", "tekhex")
CONSTRAINTS = {"ONLY_IF_RO": False, "ONLY_IF_RW": True}
BARE_COMMANDS = {
    "FORCE_COMMON_ALLOCATION",
    "INHIBIT_COMMON_ALLOCATION",
    "FORCE_GROUP_ALLOCATION",
    "FLOAT",
    "NOFLOAT",
}

# Given the name after INCLUDE, returns the file's path and text.
Include = Callable[[str], tuple[str, str]]


class _Header(NamedTuple):
    type: str
    is_writable: bool | None  # whether it asks for writable inputs
    address: Expression | None
    load_address: Expression | None


class Parser:
    """Adds each script that it reads to `script`."""

    def __init__(self, script: Script, include: Include) -> None:
        self.script = script
        self._include = include
        self._includes = 0
        self._positions = itertools.count()
        self._output = ""  # the output section being read
        self._overwriting: list[Pattern] = []
        self._patterns: list[Pattern] = []
        self._class_uses: dict[str, list[Pattern]] = {}
        self._overwritten: set[str] = set()

    def read(self, path: str, text: str) -> None:
        scanner = Scanner(path, text)
        while not scanner.at_end:
            self._statement(scanner, self._command)
        # lld lets OVERWRITE_SECTIONS take sections first, in place of the statements of those names.
        rest = (each for pattern in self._patterns for each in self._at_class_uses(pattern))
        self.script.patterns = self._overwriting + [
            each for each in rest if each.output not in self._overwritten
        ]

    def _at_class_uses(self, pattern: Pattern) -> list[Pattern]:
        """lld's CLASS takes sections where it is defined, for the first output section that names it."""
        if pattern.output not in self._class_uses:
            return [pattern]
        return [
            pattern._replace(
                output=use.output,
                position=use.position,
                with_flags=pattern.with_flags | use.with_flags,
                without_flags=pattern.without_flags | use.without_flags,
            )
            for use in self._class_uses[pattern.output]
        ]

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
        self.script.assignments.append(
            Assignment(name, value, is_provided, is_hidden, place, self._output, next(self._positions))
        )

    def _expression(self, scanner: Scanner, bracketed: bool = False) -> Expression:
        """With `bracketed`, it ends at its bracket: `LONG(1) *(.a)` is no product."""
        if not bracketed:
            self.script.other_expressions.append(value := parse_expression(scanner))
            return value
        scanner.take(ASSERT)
        scanner.expect("(")
        value = self._expression(scanner)
        if scanner.accept(","):
            scanner.word("a message")
        scanner.expect(")")
        return value

    def _command(self, scanner: Scanner) -> None:
        command = scanner.word("a command", NAME)
        if command == "SECTIONS":
            self._block(scanner, self._output_section)
        elif command == "OVERWRITE_SECTIONS":
            patterns, outputs = len(self._patterns), len(self.script.outputs)
            self._block(scanner, self._output_section)
            self._overwriting += self._patterns[patterns:]
            self._overwritten.update(each.name for each in self.script.outputs[outputs:])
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
                    is_raw = self.script.target in RAW_FORMATS
                    (self.script.raw_inputs if is_raw else self.script.inputs).append(word)
        elif command == "EXTERN":
            self.script.externs += scanner.words()
        elif command == "SEARCH_DIR":
            self.script.search_folders += scanner.words()
        elif command == "OUTPUT":
            self.script.output_file = self._first_of(scanner, self.script.output_file)
        elif command == "OUTPUT_FORMAT":
            self.script.output_format = self._first_of(scanner, self.script.output_format)
        elif command == "TARGET":
            self.script.target = self._first_of(scanner, None)
        elif command == "REGION_ALIAS":
            alias = scanner.word()
            self.script.region_aliases[alias] = self._first_of(scanner, None)
        else:
            scanner.skip_brackets("(", ")")

    @staticmethod
    def _first_of(scanner: Scanner, earlier: str | None) -> str:
        """The first word in the brackets, unless an `earlier` command has set the value."""
        scanner.accept(",")
        word = scanner.word()
        scanner.words()
        return earlier or word

    def _region(self, scanner: Scanner) -> None:
        name, place = scanner.word("a region's name", NAME), Place(scanner.path, scanner.line)
        attributes = scanner.take(REGION_ATTRIBUTES)
        scanner.expect(":")
        bounds = []
        for key in ("ORIGIN", "LENGTH"):
            scanner.accept(",")
            scanner.word(key, NAME)
            scanner.expect("=")
            bounds.append(parse_expression(scanner))
        self.script.regions.append(
            Region(name, attributes[1] if attributes else "", bounds[0], bounds[1], place)
        )

    def _output_section(self, scanner: Scanner) -> None:
        place = Place(scanner.path, scanner.line)
        if scanner.take(CLASS):
            self._section_body(scanner, _class_name(scanner), None)
            return
        name = scanner.word("an output section or `}`", NAME)
        section_type, is_writable, *addresses = self._section_header(scanner)
        if name == "GROUP":
            self._block(scanner, self._output_section)
            return
        members = [] if name == "OVERLAY" else [(name, place, next(self._positions))]
        if members:
            self._section_body(scanner, name, is_writable)
        else:
            self._block(scanner, lambda inner: members.append(self._overlay_member(inner)))
        regions = self._section_trailer(scanner)
        for member, start, position in members:
            self.script.outputs.append(
                Output(member, section_type, *regions, name == "OVERLAY", start, position, *addresses)
            )

    def _overlay_member(self, scanner: Scanner) -> tuple[str, Place, int]:
        place, position = Place(scanner.path, scanner.line), next(self._positions)
        name = scanner.word("an output section or `}`", NAME)
        self._section_body(scanner, name, None)
        self._section_trailer(scanner)
        return name, place, position

    def _section_header(self, scanner: Scanner) -> _Header:
        section_type, is_writable, address, load_address = "", None, None, None
        while not scanner.accept(":"):
            if found := scanner.take(SECTION_TYPE):
                section_type = found[0].removeprefix("(").strip()
                scanner.skip_brackets("(", ")")
            else:
                address = self._expression(scanner)
        while word := scanner.take(NAME):  # AT(...), ALIGN(...), ONLY_IF_RO and the like
            is_writable = CONSTRAINTS.get(word[0], is_writable)
            if scanner.text.startswith("(", scanner.position):
                value = self._expression(scanner, bracketed=True)
                load_address = value if word[0] == "AT" else load_address
        return _Header(section_type, is_writable, address, load_address)

    def _section_body(self, scanner: Scanner, name: str, is_writable: bool | None) -> None:
        self._output = name
        self._block(scanner, lambda inner: self._section_item(inner, is_writable))
        self._output = ""

    def _section_trailer(self, scanner: Scanner) -> tuple[str, str]:
        """The regions that the section runs in and is stored in."""
        region = scanner.word("a region", NAME) if scanner.accept(">") else ""
        load_region = scanner.word("a region", NAME) if scanner.take(LOAD_REGION) else ""
        while scanner.accept(":"):
            scanner.word("a segment", NAME)
        if scanner.accept("="):
            self._expression(scanner)
        return region, load_region

    def _section_item(self, scanner: Scanner, is_writable: bool | None) -> None:
        if scanner.take(DATA):
            place = Place(scanner.path, scanner.line)
            self._expression(scanner, bracketed=True)
            value = self.script.other_expressions[-1]
            self.script.data.append(Datum(value, place, self._output, next(self._positions)))
        elif scanner.take(KEEP):
            scanner.expect("(")
            self._description(scanner, is_writable, keep=True)
            scanner.expect(")")
        elif not scanner.take(WITHOUT_EFFECT):
            self._description(scanner, is_writable, keep=False)

    def _description(self, scanner: Scanner, is_writable: bool | None, keep: bool) -> None:
        place, position = Place(scanner.path, scanner.line), next(self._positions)
        flags = read_flags(scanner)
        blank = Pattern(self._output, "*", "*", (), *flags, keep, place, position, is_writable=is_writable)
        if scanner.take(CLASS):  # KEEP around a class's name keeps nothing
            self._class_uses.setdefault(_class_name(scanner), []).append(blank)
            return
        patterns = read_description(scanner, blank)
        self._patterns += patterns
        self.script.keep_patterns += patterns if keep else []


def _class_name(scanner: Scanner) -> str:
    """In a form that no output section has."""
    name = scanner.word("a class's name")
    scanner.expect(")")
    return f"CLASS({name})"
