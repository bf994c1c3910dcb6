"""Reading what a link-time optimiser was given, and what it says that it did."""

import os
import re
from collections.abc import Mapping, Sequence

from keepmark.analysis.evidence import Evidence, Optimiser
from keepmark.analysis.gcc_dumps import Dumps
from keepmark.link.arguments import values_of
from keepmark.link.lto import LtoReport, Mention
from keepmark.model.units import Unit
from keepmark.objects.bitcode import read_module
from keepmark.objects.contents import Contents, Format
from keepmark.objects.intermediate import LLVM_SECTION, GccModule, named_sections, read_gcc_module
from keepmark.objects.modules import LtoModule, ModuleSymbol
from keepmark.objects.traits import Binding

INLINED = re.compile(rb"'([^'\n]+)' inlined into '([^'\n]+)'")


def llvm_inlinings(messages: bytes, prefix: bytes = b"") -> list[tuple[Mention, Mention]]:
    """Callee and caller, from LLVM's inlining remarks. Objects put `prefix` before the IR's names."""

    def mention(name: bytes) -> Mention:
        return Mention(name[1:] if name.startswith(b"\1") else prefix * (not name.startswith(b"?")) + name)

    pairs = dict.fromkeys(INLINED.findall(messages))
    return [(mention(callee), mention(caller)) for callee, caller in pairs]


def read_modules(objects: Sequence[Contents]) -> dict[int, LtoModule]:
    """The bitcode among these, by row."""
    return {row: read_module(each) for row, each in enumerate(objects) if each.format is Format.BITCODE}


class GnuLto:
    """Link-time optimisation by ld.lld, or by a plug-in of LLVM or GCC."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._optimiser = evidence, Optimiser.of(evidence.linker, evidence.arguments)
        self._gcc_modules: dict[int, GccModule] = {}

    def modules(
        self, objects: Sequence[Contents], units: Mapping[int, tuple[Unit, ...]]
    ) -> dict[int, LtoModule]:
        """The inputs that are intermediate code, by row. Searching every ELF file is for LTO builds only."""
        modules, generated = read_modules(objects), self._evidence.generated or self._evidence.cached
        compilers = (unit.compiler for each in units.values() for unit in each)
        if not generated and not any(compiler and compiler.lto for compiler in compilers):
            return modules
        asks_for_fat = values_of(self._evidence.arguments, "fat-lto-objects")
        reads_fat = self._optimiser is Optimiser.LLVM_PLUGIN or asks_for_fat
        for row, contents in enumerate(objects):
            if contents.path in generated or contents.format not in (Format.ELF, Format.COFF):
                continue
            if self._optimiser is Optimiser.GCC_PLUGIN and (found := read_gcc_module(contents)):
                found.module.symbols.extend(_marked_statics(units.get(row, ())))
                modules[row] = found.module
                self._gcc_modules[row] = found
            elif reads_fat and (embedded := named_sections(contents, LLVM_SECTION)):
                modules[row] = read_module(contents._replace(data=next(iter(embedded.values()))))
        return modules

    def report(self, objects: Sequence[Contents], generated: list[int]) -> LtoReport:
        """With GCC, this also adds their statics to the modules."""
        if self._optimiser is not Optimiser.GCC_PLUGIN:
            inlined = llvm_inlinings(self._evidence.messages)
            return LtoReport(generated, inlined, ignores_groups=self._optimiser is Optimiser.LLD)
        dumps = Dumps({objects[row].path: row for row in generated})
        return LtoReport(generated, dumps.inlined(), dumps.add_statics(self._gcc_modules, objects))


def _marked_statics(units: Sequence[Unit]) -> list[ModuleSymbol]:
    return [
        ModuleSymbol(os.fsencode(marked.symbol), Binding.LOCAL, True, marked.is_function)
        for unit in units
        for marked in unit.definitions
        if marked.symbol and not marked.is_external
    ]
