"""Bringing the inputs to a form in which their text can be joined."""

import os
import re
from collections.abc import Iterable

from keepmark.ir import llvm
from keepmark.ir.linker.options import BRANCH_PROTECTION
from keepmark.ir.module import Module
from keepmark.ir.passes.upgrade import Upgrade
from keepmark.ir.protocol import unheard
from keepmark.ir.storage import from_llvm, load_all
from keepmark.ir.syntax.keywords import words
from keepmark.ir.syntax.lexer import STRING

Input = Module | str | os.PathLike[str]

_DEBUG_INFO_VERSION = 3
_DEBUG_INTRINSICS = words("llvm.dbg.declare llvm.dbg.value llvm.dbg.label llvm.dbg.assign llvm.dbg.addr")


def prepare(inputs: Iterable[Input]) -> list[Module]:
    """Upgraded modules of one dialect, which the linker may change."""
    inputs = list(inputs)
    loaded = iter(load_all(each for each in inputs if not isinstance(each, Module)))
    modules: list[Module] = []
    for each in inputs:
        modules += [each.copy()] if isinstance(each, Module) else next(loaded)
    for module in modules:
        Upgrade().apply(module, unheard)
    outdated = [module for module in modules if _is_outdated(module)]
    modules = _modernize(modules, outdated)
    if _dialects_clash(modules):
        modules = _modernize(modules, [module for module in modules if not module._dialect.is_from_llvm])
    return modules


def _modernize(modules: list[Module], chosen: list[Module]) -> list[Module]:
    files = []
    for module in chosen:
        text = module._text_for_llvm()
        files.append((module.name if text == module._origin.source else f"{module.name} (as upgraded)", text))
    texts = dict(zip(chosen, llvm.modernize(files), strict=True))
    return [from_llvm(texts[module], module.name) if module in texts else module for module in modules]


def _is_outdated(module: Module) -> bool:
    """It has typed pointers, or debug information that LLVM drops as it reads."""
    if module._dialect.is_from_llvm:
        return False
    if module._dialect.pointers == "typed" or "*" in re.sub(STRING, "", " ".join(module.types.values())):
        return True
    version = module.flags.get("Debug Info Version")
    return version.value != _DEBUG_INFO_VERSION if version else "llvm.dbg.cu" in module.named_metadata


def _dialects_clash(modules: list[Module]) -> bool:
    """Whether text from different releases of LLVM would not mean together what it means apart."""
    signatures: dict[str, str] = {}
    for module in modules:
        for name, function in module.functions.items():
            signature = function.value_type if name.startswith("llvm.") else "%"
            if "%" not in signature and signatures.setdefault(name, signature) != signature:
                return True
    has_debug_intrinsics = any(name in signatures for name in _DEBUG_INTRINSICS)
    if has_debug_intrinsics and any(module._dialect.has_debug_records for module in modules):
        return True
    # Older functions take their branch protection from the module, and LLVM moves it into their attributes.
    protections = {
        frozenset((flag.key, flag.value) for flag in module.flags.all() if flag.key in BRANCH_PROTECTION)
        for module in modules
    }
    return len(protections) > 1 and any(value == 1 for each in protections for _, value in each)
