"""What GCC needs in order to honour `retain`: patience with its warning, help with LTO, an anchor on COFF."""

import os
import re
import sys
from collections.abc import Iterable, Sequence

from keepmark.errors import KeepmarkError
from keepmark.ir.passes.retain import anchor_section
from keepmark.model.units import Marked
from keepmark.requests import ANCHOR
from keepmark.source.marks import Definition
from keepmark.source.sites import Syntax
from keepmark.source.text import edited
from keepmark.watch.command import Source
from keepmark.watch.compile.job import Job, private_environment
from keepmark.watch.process import run_as_user

TOLERANT = "-Wno-error=attributes"
COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]|\x1b\]8;;.*?(?:\a|\x1b\\)")
ATTRIBUTE_WARNING = b"[-Wattributes]"
# GCC translates its messages, so these go by what every language leaves alone.
IGNORES_RETAIN = re.compile(rb":\d+: .*(?<![\w-])_*retain_*\b.*\[-Wattributes\]")
MIXES_RETAIN = re.compile(rb":\d+: .*\bretain\b.*\bretain\b.*\[-Wattributes\]")
LOCATED = re.compile(rb"\S.*?:\d+(:\d+)?: ")


def compile_tolerantly(job: Job, arguments: Sequence[str], honours_retain: bool) -> int:
    """Run the user's compile, without the complaints about a `retain` that we are about to honour."""
    colour = ["-fdiagnostics-color=always"] * (sys.stderr.isatty() and os.environ.get("TERM") != "dumb")
    # LTO writes the sections at link time, where we could not flag them.
    added = [TOLERANT] if honours_retain else [TOLERANT, "-fno-lto"]
    argv = job.command.with_arguments([*colour, *arguments, *added], job.scratch)
    status, _, stderr = run_as_user(argv, stdin=job.stdin, capture_stderr=True)
    messages, unwanted = stderr or b"", MIXES_RETAIN if honours_retain else IGNORES_RETAIN
    if unwanted.search(COLOUR.sub(b"", messages)):
        messages = without(unwanted, messages, _note_pattern(job))
    sys.stderr.buffer.write(messages)
    sys.stderr.flush()
    if status == 0 and would_have_failed(messages, arguments):
        raise KeepmarkError(f"{job.source.path}: -Werror makes these warnings about attributes errors")
    return status


def _note_pattern(job: Job) -> re.Pattern[bytes]:
    """How a note starts in the user's language. Asked to, GCC colours just those words."""
    argv = [*job.command.driver, "-fdiagnostics-color=always", "-fsyntax-only", "-xc", "-"]
    environment = private_environment() | {"GCC_COLORS": "note=7"}
    sample = run_as_user(argv, environment, b'#pragma message "x"\n', capture_stderr=True).stderr
    label = re.search(rb"\x1b\[7m\x1b\[K([^\x1b]+)", sample or b"")
    return re.compile(rb":\d+: " + re.escape(label[1] if label else b"note: "))


def without(unwanted: re.Pattern[bytes], messages: bytes, note: re.Pattern[bytes]) -> bytes:
    """GCC's messages, less the unwanted ones with their notes, source lines and context."""
    kept: list[bytes] = []
    context: list[bytes] = []  # "In function ...", "In file included from ..."
    is_dropping = False
    for line in messages.splitlines(keepends=True):
        plain = COLOUR.sub(b"", line)
        if unwanted.search(plain):
            context, is_dropping = [], True
        elif note.search(plain) or (plain.startswith(b" ") and not context):
            kept += [] if is_dropping else [*context, line]
            context = []
        elif LOCATED.match(plain):
            kept += [*context, line]
            context, is_dropping = [], False
        else:
            context.append(line)
    return b"".join(kept + context)


def would_have_failed(messages: bytes, flags: Sequence[str]) -> bool:
    """Whether the user's `-Werror` covers a warning that `TOLERANT` let pass."""
    general = [flag for flag in flags if flag in ("-Werror", "-Wno-error")]
    specific = [flag for flag in flags if flag in ("-Werror=attributes", TOLERANT)]
    is_fatal = (specific or general or [TOLERANT])[-1].startswith("-Werror")
    return is_fatal and ATTRIBUTE_WARNING in COLOUR.sub(b"", messages)


def compile_with_used(job: Job, pairs: Iterable[tuple[Definition, Marked]], output: str) -> str | None:
    """An LTO object in which what is emitted and retained is also `used`; None if that is already so."""
    edits = {
        (site.start, site.start, b"__used__," if site.syntax is Syntax.GNU else _scoped_used(job, site.start))
        for definition, marked in pairs
        if marked.symbol and "used" not in marked.marks
        for site in definition.sites
        if site.mark == "retain"
    }
    if not edits:
        return None
    return job.compile(*_named_after(output), source=job.stand_in(edited(job.text.text, list(edits))))


def _named_after(output: str) -> list[str]:
    """Options that give profile and coverage files the names that go with the user's object."""
    return ["-dumpbase", os.path.splitext(output)[0]]


def _scoped_used(job: Job, offset: int) -> bytes:
    has_scope = re.compile(rb"\w+\s*::").match(job.text.text, offset)  # not after `using gnu:`
    return b"__gnu__::__used__," if has_scope else b"__used__,"


def compile_with_anchor(job: Job, symbols: Iterable[str], target: str, output: str) -> str:
    """A COFF object that points to these symbols from a section which the linker always keeps."""
    path = job.scratch.path("unit.s")
    job.run([*_named_after(output), "-fno-lto", "-S", "-o", path])
    lines = [f'.section {anchor_section(target)},"dr"', ".balign 4", f"{ANCHOR}:"]
    lines += [f'.rva "{symbol}"' for symbol in symbols]
    with open(path, "ab") as stream:
        stream.write(os.fsencode("".join(f"\t{line}\n" for line in lines)))
    return job.compile(source=Source(path, "assembler"))
