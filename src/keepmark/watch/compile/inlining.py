"""The compiler's own word on what it inlined or evaluated, from its dumps or remarks."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from keepmark.watch.compile.job import Job
from keepmark.watch.compile.toolchain import Toolchain, object_spelling

Callers = dict[str, set[str]]

FIRST_GCC_WITH_CLONES = 7  # that is, with -fdump-ipa-clones
OLD_FUNCTION = re.compile(r"(?m)^;; Function (.*) \((\S+), funcdef_no")
OLD_EARLY_INLINING = re.compile(r"(?m)^ *Inlining (.*) into (.*?)(?: \(always_inline\))?\.$")
OLD_NODE = re.compile(r"(?m)^(\S+)/(\d+) \(")
OLD_INLINE_COPY = re.compile(r"(?m)^  Function .*/(\d+) is inline copy in .*/(\d+)$")


class Optimised(NamedTuple):
    callers: Callers  # for each symbol that was inlined, those that took in its code
    constructors: set[str] | None  # those that still run at start-up; None where the compiler does not say


def optimise(job: Job, toolchain: Toolchain) -> Optimised:
    pairs: Iterable[tuple[str, str]]
    if toolchain.is_gcc:
        has_clones = toolchain.major_version >= FIRST_GCC_WITH_CLONES
        pairs, constructors = _gcc_pairs(job) if has_clones else _old_gcc_pairs(job), None
    else:
        from keepmark.watch.compile.ir_text import inlined_and_constructors

        pairs, constructors = inlined_and_constructors(job)
    callers: Callers = {}
    for callee, caller in pairs:
        callers.setdefault(object_spelling(callee, toolchain), set()).add(object_spelling(caller, toolchain))
    spelled = None if constructors is None else {object_spelling(name, toolchain) for name in constructors}
    return Optimised(callers, spelled)


def emitted_callers(symbols: list[str], callers: Callers, emitted: Mapping[str, str]) -> tuple[str, ...]:
    """The emitted symbols that hold the code of these, through however many levels of inlining.

    `emitted` gives the object's symbol for each name that the optimiser may have used.
    """
    reached = set(symbols)
    pending = list(symbols)
    while pending:
        new = callers.get(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return tuple(sorted(emitted[symbol] for symbol in reached.difference(symbols) if symbol in emitted))


def clone_records(dump: str) -> Iterator[list[str]]:
    """The fields of each line of GCC's `-fdump-ipa-clones`."""
    return (line.split(";") for line in _text(dump).splitlines())


def inlining_dumps(toolchain: Toolchain) -> tuple[str, ...]:
    """The kinds of dump in which this GCC says what it inlined."""
    return (
        ("ipa-clones",)
        if toolchain.major_version >= FIRST_GCC_WITH_CLONES
        else ("tree-einline", "ipa-cgraph")
    )


def _old_gcc_pairs(job: Job) -> Iterator[tuple[str, str]]:
    """The early inliner names functions as the source does. The later one leaves copies in the call graph."""
    early, graph = _text(job.dump("tree-einline", "ipa-cgraph")), _text(job.dump("ipa-cgraph"))
    symbols = dict(OLD_FUNCTION.findall(early))
    nodes = {number: symbol for symbol, number in OLD_NODE.findall(graph)}
    for names, pairs in (
        (symbols, OLD_EARLY_INLINING.findall(early)),
        (nodes, OLD_INLINE_COPY.findall(graph)),
    ):
        yield from ((names.get(callee, callee), names.get(caller, caller)) for callee, caller in pairs)


def _text(dump: str) -> str:
    """GCC writes no file if it has nothing to say."""
    if not os.path.exists(dump):
        return ""
    with open(dump, "rb") as stream:
        return os.fsdecode(stream.read())


def _gcc_pairs(job: Job) -> Iterator[tuple[str, str]]:
    dump = job.dump("ipa-clones")
    # A clone counts too: what is inlined is often `name.part.0` or `name.isra.0`, not `name`.
    return ((fields[1], fields[6]) for fields in clone_records(dump) if fields[0] == "Callgraph clone")
