"""The compiler's own word on what it inlined or evaluated, from its dumps or remarks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from keepmark.watch.compile.job import Job
from keepmark.watch.compile.toolchain import Toolchain, object_spelling

Callers = dict[str, set[str]]


class Optimised(NamedTuple):
    callers: Callers  # for each symbol that was inlined, those that took in its code
    constructors: set[str] | None  # those that still run at start-up; None where the compiler does not say


def optimise(job: Job, toolchain: Toolchain) -> Optimised:
    pairs: Iterable[tuple[str, str]]
    if toolchain.is_gcc:
        pairs, constructors = _gcc_pairs(job), None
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
    """The fields of each line of GCC's `-fdump-ipa-clones`, which writes no file if it has nothing to say."""
    if os.path.exists(dump):
        with open(dump, "rb") as stream:
            yield from (os.fsdecode(line).rstrip("\n").split(";") for line in stream)


def _gcc_pairs(job: Job) -> Iterator[tuple[str, str]]:
    dump = job.dump("ipa-clones")
    # A clone counts too: what is inlined is often `name.part.0` or `name.isra.0`, not `name`.
    return ((fields[1], fields[6]) for fields in clone_records(dump) if fields[0] == "Callgraph clone")
