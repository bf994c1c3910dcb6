"""The compiler's own word on what it inlined where, from a private compile."""

import os
import re
from collections.abc import Container, Iterator

from keepmark.build.compile.emitted import object_spelling
from keepmark.build.compile.job import Job
from keepmark.build.compile.toolchain import Toolchain

CLANG_REMARK = re.compile(r"(?m)remark: '(.+?)' inlined into '(.+?)'(?: |:|$)")

Callers = dict[str, set[str]]


def direct_callers(job: Job, toolchain: Toolchain) -> Callers:
    """For each symbol that was inlined, those that took in its code."""
    callers: Callers = {}
    for callee, caller in _gcc_pairs(job) if toolchain.is_gcc else _clang_pairs(job):
        callers.setdefault(object_spelling(callee, toolchain), set()).add(object_spelling(caller, toolchain))
    return callers


def emitted_callers(symbols: list[str], callers: Callers, emitted: Container[str]) -> tuple[str, ...]:
    """The emitted symbols that hold the code of these, through however many levels of inlining."""
    reached = set(symbols)
    pending = list(symbols)
    while pending:
        new = callers.get(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return tuple(sorted(symbol for symbol in reached.difference(symbols) if symbol in emitted))


def clone_records(dump: str) -> Iterator[list[str]]:
    """The fields of each line of GCC's `-fdump-ipa-clones`, which writes no file if it has nothing to say."""
    if os.path.exists(dump):
        with open(dump, "rb") as stream:
            yield from (os.fsdecode(line).rstrip("\n").split(";") for line in stream)


def _gcc_pairs(job: Job) -> Iterator[tuple[str, str]]:
    dump = job.scratch.path("clones")
    job.compile(f"-fdump-ipa-clones={dump}")
    # A clone counts too: what is inlined is often `name.part.0` or `name.isra.0`, not `name`.
    return ((fields[1], fields[6]) for fields in clone_records(dump) if fields[0] == "Callgraph clone")


def _clang_pairs(job: Job) -> list[tuple[str, str]]:
    plain = job.native("-Rpass=inline", "-fno-caret-diagnostics", "-fno-color-diagnostics")
    # Asking for IR spares code generation, and keeps `zig cc` from answering out of its cache.
    done = job.run([*plain, *job.native("-S", "-emit-llvm", f"-o{job.scratch.path('unit.ll')}")])
    return CLANG_REMARK.findall(os.fsdecode(done.stderr).replace("<U+0001>", "\1"))
