"""Making a private link leave behind what its link-time optimiser did, and reading that."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from keepmark.link.arguments import Argument
from keepmark.link.lto import Evidence, Mention
from keepmark.model.units import Unit
from keepmark.objects.bitcode import read_module
from keepmark.objects.contents import Contents, Format
from keepmark.objects.intermediate import LLVM_SECTION, GccModule, named_sections, read_gcc_module
from keepmark.objects.modules import Module, ModuleSymbol
from keepmark.objects.traits import Binding
from keepmark.watch.link.gcc_dumps import Dumps
from keepmark.watch.link.plan import LinkerCommand

GENERATED = re.compile(r"generated(\d*)|.*\.ltrans(\d+)\.ltrans\.o|.*\.(?:lto|debug\.temp)\.o()")
GCC_DEBUG_OBJECT = ".debug.temp.o"
INLINE_REMARKS = "-pass-remarks=inline"
INLINED = re.compile(rb"'([^'\n]+)' inlined into '([^'\n]+)'")


def llvm_inlinings(messages: bytes, prefix: bytes = b"") -> list[tuple[Mention, Mention]]:
    """Callee and caller, from the output of INLINE_REMARKS. Objects put `prefix` before the IR's names."""

    def mention(name: bytes) -> Mention:
        return Mention(name[1:] if name.startswith(b"\1") else prefix * (not name.startswith(b"?")) + name)

    pairs = dict.fromkeys(INLINED.findall(messages))
    return [(mention(callee), mention(caller)) for callee, caller in pairs]


def read_modules(objects: Sequence[Contents]) -> dict[int, Module]:
    """The bitcode among these, by row."""
    return {row: read_module(each) for row, each in enumerate(objects) if each.format is Format.BITCODE}


class Optimiser:
    """That of ld.lld, or a plug-in of LLVM or GCC. It works in `folder`."""

    def __init__(self, linker: str, arguments: Sequence[Argument], folder: str) -> None:
        plugins = [os.path.basename(value) for name, value, _ in arguments if name == "plugin"]
        self._is_lld = linker == "lld"
        self._is_gcc = not self._is_lld and any("lto_plugin" in plugin for plugin in plugins)
        self._is_llvm_plugin = not self._is_lld and any("LLVMgold" in plugin for plugin in plugins)
        self._reads_fat = self._is_llvm_plugin or any(name == "fat-lto-objects" for name, _, _ in arguments)
        self._folder = folder
        self._gcc_modules: dict[int, GccModule] = {}

    def prepare(self, command: LinkerCommand) -> tuple[LinkerCommand, list[str]]:
        """The command, and flags to add to it. Both are harmless where no input needs the optimiser."""
        generated = os.path.join(self._folder, "generated")
        if self._is_lld:  # --save-temps would write beside the inputs
            return command, [f"--lto-obj-path={generated}", "-mllvm", INLINE_REMARKS]
        if self._is_llvm_plugin:
            return command, [f"-plugin-opt=obj-path={generated}", f"-plugin-opt={INLINE_REMARKS}"]
        if not self._is_gcc:
            return command, []
        options, kept = iter(shlex.split(command.variables.get("COLLECT_GCC_OPTIONS", ""))), []
        for option in options:
            if option in ("-o", "-dumpdir", "-dumpbase"):
                next(options, None)
            elif not option.startswith(("-save-temps", "-fdump-", "-fopt-info", "-flto-incremental")):
                kept.append(option)
        kept += ["-o", f"{generated}.out", "-fdump-ipa-cgraph", "-dumpdir", f"{generated}."]
        quoted = " ".join("'" + option.replace("'", "'\\''") + "'" for option in kept)
        variables = {**command.variables, "COLLECT_GCC_OPTIONS": quoted, "TMPDIR": self._folder}
        # With -debug the plug-in leaves its outputs. -save-temps would put debug objects beside the inputs.
        flags = ["-plugin-opt=-debug", f"-plugin-opt=-fresolution={generated}.res"]
        return command._replace(variables=variables), flags

    def generated(self) -> list[str]:
        """The objects that it wrote, in the order in which it numbered them."""
        found = filter(None, map(GENERATED.fullmatch, os.listdir(self._folder)))
        ordered = sorted(found, key=lambda each: int(each[each.lastindex or 0] or 0))
        return list(filter(os.path.getsize, (os.path.join(self._folder, each[0]) for each in ordered)))

    def modules(
        self, objects: Sequence[Contents], units: Mapping[int, tuple[Unit, ...]], has_run: bool
    ) -> dict[int, Module]:
        """The inputs that are intermediate code, by row. Searching every ELF file is for LTO builds only."""
        modules = read_modules(objects)
        compilers = (unit.compiler for each in units.values() for unit in each)
        if not has_run and not any(compiler and compiler.lto for compiler in compilers):
            return modules
        for row, contents in enumerate(objects):
            is_generated = Path(contents.path).parent == Path(self._folder)
            if is_generated or contents.format not in (Format.ELF, Format.COFF):
                continue
            if self._is_gcc and (found := read_gcc_module(contents)):
                found.module.symbols.extend(_marked_statics(units.get(row, ())))
                modules[row] = found.module
                self._gcc_modules[row] = found
            elif self._reads_fat and (embedded := named_sections(contents, LLVM_SECTION)):
                modules[row] = read_module(contents._replace(data=next(iter(embedded.values()))))
        return modules

    def evidence(self, objects: Sequence[Contents], generated: list[int], messages: bytes) -> Evidence:
        """With GCC, this also adds their statics to the modules."""
        if not self._is_gcc:
            return Evidence(generated, llvm_inlinings(messages), ignores_groups=self._is_lld)
        paths = {
            objects[row].path: row for row in generated if not objects[row].path.endswith(GCC_DEBUG_OBJECT)
        }
        dumps = Dumps(self._folder, paths)
        return Evidence(generated, dumps.inlined(), dumps.add_statics(self._gcc_modules, objects))


def _marked_statics(units: Sequence[Unit]) -> list[ModuleSymbol]:
    return [
        ModuleSymbol(os.fsencode(marked.symbol), Binding.LOCAL, True, marked.is_function)
        for unit in units
        for marked in unit.definitions
        if marked.symbol and not marked.is_external
    ]
