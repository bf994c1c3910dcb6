"""Lowers what keeps a definition alive to what the linkers of the module's object format obey."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar
from zlib import crc32

from keepmark.ir.body import build
from keepmark.ir.core.annotations import Annotation
from keepmark.ir.core.declarations import NO_BITS_SECTION, ZERO
from keepmark.ir.core.function import Function
from keepmark.ir.core.sizes import Sizes
from keepmark.ir.core.values import Global, Variable
from keepmark.ir.errors import IRError
from keepmark.ir.module import Module
from keepmark.ir.passes.owners import Owners
from keepmark.ir.passes.preserved import names_in_assembly
from keepmark.ir.passes.upgrade import upgrade_retain
from keepmark.ir.protocol import Report, unheard
from keepmark.ir.syntax.lexer import encode, quote, quote_name
from keepmark.requests import ANCHOR, COMPILER_USED, LINK, RETAIN_WITH, is_request, owner_in

HAS_NULL_RELOCATION = re.compile(r"x86_64|i\d86|arm|thumb|aarch64|riscv|powerpc|ppc|mips|s390x|loongarch")
MOST_MOVED_BYTES = 4096  # how large an owner of zeros may be, to be worth its room in the file
FIRST_WITH_PLAIN_GROUPS = 13  # the release of LLVM


def anchor_section(triple: str) -> str:
    """A section that a COFF linker never collects. GNU ld collects all that its script does not KEEP."""
    if not _is_mingw(triple):
        return ".rdata$km"
    return ".gcc_except_table" if re.match(r"i\d86", triple) else ".xdata$km"


def _is_mingw(triple: str) -> bool:
    return bool(re.search(r"mingw|cygwin|windows-(gnu|cygnus)", triple))


@dataclass(frozen=True)
class Retain:
    """Lowers `!retain`, the used lists, `keepmark.retain_with=OWNER` and `keepmark.compiler_used`.

    It reports each definition that it cannot tie to its owner exactly, and keeps that definition.
    """

    name: ClassVar[str] = "retain"
    lto: bool = False
    """The module will be merged with others before code is generated."""
    data_sections: bool = True
    """Each variable will have a section of its own."""
    sole: tuple[str, ...] = ()
    """Owners that no other module defines, unless it ties the same definitions to them."""

    def apply(self, module: Module, report: Report) -> None:
        Lowering(self, module, report).run()


class Lowering:
    def __init__(self, options: Retain, module: Module, report: Report) -> None:
        self.options, self.module, self.report = options, module, report
        self.triple = module.triple or ""
        self.is_macho = bool(re.search(r"-(apple|macho|darwin)", self.triple)) and "-elf" not in self.triple
        self.is_coff = module._dialect.is_coff
        self.is_elf = not (self.is_macho or self.is_coff or re.match(r"wasm|.*-aix", self.triple))

    @cached_property
    def _sizes(self) -> Sizes:
        return Sizes(self.module, self.module.data_layout)

    def run(self) -> None:
        module = self.module
        upgrade_retain(module, unheard)
        asked = [each for each in module.annotations.of_globals() if _is_ours(each)]
        for annotation in asked:
            module.used.discard(annotation.value)
            module.compiler_used.discard(annotation.value)
        ties = self._exact_ties(asked)
        hidden = [module._resolve(each.value) for each in asked if each.text == COMPILER_USED]
        if asked:
            module.annotations.remove_if(_is_ours)
        if self.options.lto and not self.is_macho:
            variables = [owner for _, owners in ties for owner in owners if isinstance(owner, Variable)]
            self._make_names_unique([*hidden, *variables, *(value for value, _ in ties)])
        for value in hidden:
            self._hide_from_optimiser(value)
        for value, owners in ties:
            self._tie(value, owners)
        if self.is_coff:
            self._anchor_used()

    def _exact_ties(self, asked: list[Annotation]) -> list[tuple[Global, list[Global]]]:
        """Each definition that can follow its owners, with them. The others are kept."""
        owners, sole, ties = Owners(self.module), set(self.options.sole), []
        for annotation in asked:
            value, name = self.module._resolve(annotation.value), owner_in(annotation.text)
            if name == "":
                raise IRError(f"{self.module.name}: `{RETAIN_WITH}` on {value.ref} names no owner")
            if name is None or not value.is_definition:
                continue
            found, is_sole = owners.named(name, beside=value), name in sole
            obstacles = [self._obstacle(value, owner, is_sole) for owner in found]
            if not found and not is_sole:
                obstacles.append("is not defined in this file")
            if obstacle := next(filter(None, obstacles), None):
                self.module.used.add(value.name)
                self.report(value.name, f"is kept whether or not `{name}` is, because that {obstacle}")
            else:
                ties.append((value, found))
        return [(value, found) for value, found in ties if value.name not in self.module.used]

    def _make_names_unique(self, values: list[Global]) -> None:
        """Assembly and comdats go by names, and LTO renames statics of different files that share one."""
        stamp = crc32(encode(" ".join([self.module.source_filename or "", *self.module.globals])))
        in_assembly = names_in_assembly(self.module)
        names = {each.name for each in values if each.is_local and not each.comdat} - in_assembly
        if names:
            self.module.rename({name: f"{name}.__uniq.{stamp}" for name in names})

    def _hide_from_optimiser(self, value: Global) -> None:
        if self.is_coff and self.options.lto and not value.is_local:
            # lld-link takes an external name in either list for a root, so list something that points to it.
            self._give_own_section(self._add_pointers(LINK, [value]))
        else:
            self.module.compiler_used.add(value.name)
        if self.is_coff or not value.section:
            self._give_own_section(value)

    def _tie(self, value: Global, owners: list[Global]) -> None:
        self._give_own_section(value)
        for owner in owners:
            if isinstance(owner, Function):
                # An instruction travels with the owner's code, through inlining and LTO.
                first = next(owner.body.instructions())
                pointer = value.pointer_as(self.module._dialect.pointer_to("i8", value.address_space))
                use = build(f'call void asm sideeffect "", "r"({pointer}) nounwind')
                owner.body.splice({first: [use, first]})
            elif isinstance(owner, Variable) and owner is not value:
                self._tie_to_variable(value, owner)

    def _obstacle(self, value: Global, owner: Global, is_sole: bool) -> str | None:
        """Why `value` cannot be made to follow `owner`."""
        if not owner.is_definition or owner.linkage == "available_externally":
            return "is defined in another file"
        if owner.linkage.endswith("_odr") and not (is_sole or value.linkage.endswith("_odr")):
            return "is inline, and the linker may take another file's copy"
        if isinstance(owner, Function):
            return "is naked, and has no register to spare" if "naked" in owner.attributes else None
        if not isinstance(owner, Variable):
            return "is an ifunc"
        if any(each._entity.clause("thread_local") for each in (owner, value)):
            return "or the definition itself is thread-local"
        if owner.linkage == "common":
            return "is a common symbol"
        if self.is_elf:
            return self._elf_obstacle(owner)
        if self.is_coff and not _is_mingw(self.triple):
            is_collected = not owner.section and (self.options.data_sections or self.options.lto)
            return None if owner.comdat or is_collected else "has no section of its own"
        return None if self.is_macho else "is a variable, and this target's linkers cannot follow one"

    def _elf_obstacle(self, owner: Variable) -> str | None:
        if not HAS_NULL_RELOCATION.match(self.triple):
            return "is a variable, and this target has no relocation to follow one"
        if self.options.lto and not (owner.is_local or owner.linkage == "external"):
            return "is weak or inline, and LTO may take another file's copy"
        is_large = _goes_in_bss(owner) and self._sizes.of(owner.value_type) > MOST_MOVED_BYTES
        if is_large or NO_BITS_SECTION.match(owner.section or ""):
            return "takes no room in the file, and so can refer to nothing"
        return None

    def _tie_to_variable(self, value: Global, owner: Variable) -> None:
        if self.is_elf:  # of the four linkers, gold and mold obey neither `!associated` nor groups
            if _goes_in_bss(owner):
                owner.section = f".data.{owner.name}"
            self.module.compiler_used.add(owner.name)
            self.module.compiler_used.add(value.name)
            self.module.add_asm(f".reloc {_assembly_name(owner)}, BFD_RELOC_NONE, {_assembly_name(value)}")
        elif self.is_macho:  # such an atom lives if anything that it points to does
            self._add_pointers(LINK, [owner, value]).section = "__DATA,__keepmark,regular,live_support"
        else:  # a comdat's other members live exactly when its leader does
            self._give_own_section(owner)
            self._add_pointers(LINK, [owner, value]).comdat = owner.comdat or self._lead_comdat(owner, "any")

    def _give_own_section(self, value: Global) -> None:
        """A comdat that is never merged with another gets a section to itself, and leaves its name alone."""
        can_lead = value.is_definition and value.linkage in ("external", "internal") and not value.comdat
        is_known = (self.module.llvm_version or FIRST_WITH_PLAIN_GROUPS) >= FIRST_WITH_PLAIN_GROUPS
        if can_lead and is_known and (self.is_elf or self.is_coff):
            self._lead_comdat(value, "nodeduplicate")

    def _lead_comdat(self, value: Global, selection: str) -> str:
        self.module.comdats[value.name] = selection
        value.comdat = value.name
        return value.name

    def _anchor_used(self) -> None:
        """LLVM writes `/INCLUDE` for external names alone, and only for Microsoft's linker."""
        anchored = {
            name
            for each in self.module.variables.values()
            if each.name.startswith(ANCHOR)
            for name in each.references()
        }
        unrooted = [
            value
            for value in map(self.module._resolve, self.module.used)
            if value.is_definition and value.name not in anchored and not value._entity.clause("thread_local")
            if (value.is_local or _is_mingw(self.triple)) and not _follows_another(value)
        ]
        if unrooted:
            self._add_pointers(ANCHOR, unrooted).section = anchor_section(self.triple)

    def _add_pointers(self, name: str, targets: list[Global]) -> Global:
        element_type = self.module._dialect.pointer_to("i8")
        elements = ", ".join(target.pointer_as(element_type) for target in targets)
        name = quote_name(self.module.fresh_name(name))
        table = self.module.add(f"@{name} = internal constant [{len(targets)} x {element_type}] [{elements}]")
        self.module.compiler_used.add(table.name)
        return table


def _is_ours(annotation: Annotation) -> bool:
    return is_request(annotation.text) and annotation.kind == "global"


def _follows_another(value: Global) -> bool:
    """Such a static goes when the linker picks another file's copy of its comdat, whatever points to it."""
    return value.is_local and value.effective_comdat not in (None, value.name)


def _goes_in_bss(variable: Variable) -> bool:
    return bool(ZERO.fullmatch(variable.initializer or "")) and not (variable.is_constant or variable.section)


def _assembly_name(value: Global) -> str:
    name = value.name.removeprefix("\1")
    if re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII):
        return name
    return quote(name) if name.isascii() else f'"{name}"'
