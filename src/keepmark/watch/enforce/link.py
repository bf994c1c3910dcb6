"""What `--enforce` does at link time."""

import os
from collections.abc import Iterator, Sequence

from keepmark.model.fates import Cause
from keepmark.objects.traits import NO_ROW
from keepmark.query.image import Image
from keepmark.query.inferred import inferred_syms
from keepmark.record.container import SUFFIX
from keepmark.record.reader import Record
from keepmark.watch.command import Command, Tool, parse
from keepmark.watch.step import Step

# The losses that naming a symbol on the command line prevents.
COLLECTED = (Cause.UNREFERENCED, Cause.ATTRIBUTE_IGNORED, Cause.START_STOP_GC, Cause.LTO_DROPPED)


def enforced_link(argv: Sequence[str], step: Step, stand_ins: dict[str, str]) -> int:
    """Run `argv`, the link that is left of `step`. `stand_ins` names the private objects in it."""
    command, settings, scratch = parse(argv), step.settings, step.scratch

    def link(arguments: Sequence[str]) -> int:
        words = argv if arguments == command.arguments else command.with_arguments(arguments, scratch)
        return Step(words, parse(words), settings, scratch, step.stdin).link(stand_ins)

    arguments = command.arguments
    if settings.load_archives:
        from keepmark.watch.enforce.archives import MemberLoader

        loader = MemberLoader(command, scratch)
        if loader.stand_ins:
            arguments, stand_ins = loader.arguments, stand_ins | loader.stand_ins
    status = link(arguments)
    record_path = (command.output or "a.out") + SUFFIX
    if status or not settings.enforce or not os.path.exists(record_path):
        return status
    missing = list(_rooting_options(Record(record_path), command))
    return link([*arguments, *missing]) if missing else status


def _rooting_options(record: Record, command: Command) -> Iterator[str]:
    """For what the flag could not hold: an old linker, a common symbol, an object that was not enforced."""
    if not record.format_facts.takes_roots_by_option:
        return
    image = Image(record)
    symtab = image.symtab
    for sym in (*symtab.marked, *inferred_syms(symtab)):
        has_name = sym.row != NO_ROW and symtab.is_external(sym)
        if "retain" in sym.marks and has_name and image.loss(sym) in COLLECTED:
            symbol = record.symbol(sym.row)
            yield from ("-u", symbol) if command.tool is Tool.LINKER else (f"-Wl,-u,{symbol}",)
