"""What a compile emitted, before any link-time optimisation."""

import os
import re

from keepmark.errors import KeepmarkError
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.inspect import DefinedSymbol, defined_symbols
from keepmark.watch.compile.inlining import inlining_dumps
from keepmark.watch.compile.job import Job
from keepmark.watch.compile.toolchain import Toolchain, object_spelling

SLIM_MARKER = b"__gnu_lto_slim\0"  # all that the symbol table of GCC's LTO object holds

GCC_NODE = re.compile(r"(?m)^\*?(\S+)/\d+ \(.*\n  Type: (function|variable) definition.*\n((?:  .*\n)*)")


def emitted_symbols(job: Job, toolchain: Toolchain, path: str) -> list[DefinedSymbol]:
    contents = open_contents(path)
    if contents.format is Format.BITCODE:
        from keepmark.watch.compile.ir_text import bitcode_symbols

        return bitcode_symbols(job, toolchain, path)
    if toolchain.is_gcc and toolchain.compiler.lto and re.search(SLIM_MARKER, contents.data):
        return _slim_symbols(job, toolchain)
    return defined_symbols(path)


def _slim_symbols(job: Job, toolchain: Toolchain) -> list[DefinedSymbol]:
    """GCC's last symbol table before it writes its IR. It does not show `retain`."""
    with open(job.dump("ipa-cgraph", *inlining_dumps(toolchain)), "rb") as stream:
        *earlier, table = re.split(r"(?m)^\w+ Symbol table:$", os.fsdecode(stream.read()))
    if not earlier:
        raise KeepmarkError(
            f"{job.source.path}: {job.command.driver[0]} does not say what it emitted for LTO"
        )
    symbols = []
    for node in GCC_NODE.finditer(table):
        visibility = re.search(r"(?m)^  Visibility:(.*)", node[3])
        words = visibility[1].split() if visibility else []
        if "external" not in words:
            section = next((word[8:] for word in words if word.startswith("section:")), "")
            name = object_spelling(node[0][: node.end(1) - node.start()], toolchain)
            symbols.append(DefinedSymbol(name, section, node[2] == "function", "public" in words, False, 0))
    return symbols
