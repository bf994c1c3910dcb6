"""The linker script, as far as GNU ld's map repeats it. A map shows neither KEEP nor NOLOAD."""

import re

from keepmark.errors import KeepmarkError
from keepmark.hosts import as_text
from keepmark.link.script.sources import Role, Source, parse_scripts

REGION = re.compile(rb"([^\s*\"][^\s\"]*) +(0x[0-9a-f]{1,16}) +(0x[0-9a-f]{1,16})")
OUTPUT = re.compile(rb"[\w./$-]+(?= +0x|$)")
PATTERN = re.compile(rb" [\w*?./+-]+\((?:[\w*?.$ +\[\]-]|\([\w*?.$ +\[\]-]+\))+\)")
ASSIGNMENT = re.compile(rb" {16}(?:0x[0-9a-f]+|\[0x[0-9a-f]+\]) +((?:PROVIDE\w* \()?[\w.$]+ = .*)")
DATUM = re.compile(rb" {16}0x[0-9a-f]+ +0x[0-9a-f]+ (BYTE|SHORT|LONG|S?QUAD) (0x[0-9a-f]+)(?: (.+))?")


def script_of(path: str, first_line: int, memory: bytes, body: bytes) -> tuple[str, bool]:
    """Its text, with each statement on its line of the map; and whether that has the assignments too."""
    found = (REGION.match(line) for line in memory.split(b"\n"))
    regions = b"\n".join(
        b'"%b" : ORIGIN = %b, LENGTH = %b' % each.groups() if each else b"" for each in found
    )

    def text(statements: bytes) -> str:
        return as_text(b"%bMEMORY { %b } SECTIONS { %b }" % (b"\n" * first_line, regions, statements))

    whole = text(_statements(body, with_values=True))
    try:
        parse_scripts([Source(Role.MAIN, path, path, whole)])
    except KeepmarkError:  # ld prints some expressions in a form that no script could have.
        return text(_statements(body, with_values=False)), False
    return whole, True


def _statements(body: bytes, with_values: bool) -> bytes:
    lines, waiting, is_open = [], b"", False
    for line in body.split(b"\n"):
        statement = line if PATTERN.fullmatch(line) else b""
        if with_values and (assignment := ASSIGNMENT.fullmatch(line)):
            statement = assignment[1] + b";"
        elif with_values and (datum := DATUM.fullmatch(line)):
            statement = b"%b(%b)" % (datum[1], datum[3] or datum[2])
        if not line[:1].isspace():
            output = OUTPUT.match(line)
            statement, waiting, is_open = b"}" * is_open, output[0] if output else b"", False
        elif statement and waiting:
            # An orphan has no statements. Any other may be NOLOAD, and to assume so raises no false alarm.
            statement, waiting, is_open = b"%b (NOLOAD) : { %b" % (waiting, statement), b"", True
        lines.append(statement if is_open or statement.endswith((b";", b"}")) else b"")
    return b"\n".join(lines) + b"}" * is_open
