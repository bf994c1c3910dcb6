"""ThinLTO's outputs as its cache keeps them, under names that say nothing of where they came from."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from keepmark.analysis.evidence import TooLittleEvidenceError
from keepmark.objects.contents import open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.modules import LtoModule


class Output(NamedTuple):
    path: str
    functions: set[bytes]
    others: set[bytes]


def in_link_order(paths: Sequence[str], modules: Sequence[LtoModule]) -> list[str]:
    """The output of each module. Unless each surely has one, the optimiser must run again."""
    if len(paths) != len(modules) or any(module.is_split for module in modules):
        raise TooLittleEvidenceError  # some went through full LTO, which is never cached
    places: defaultdict[bytes, dict[int, LtoModule]] = defaultdict(dict)
    for place, module in enumerate(modules):
        places[os.path.basename(module.source)][place] = module
    outputs: defaultdict[bytes, list[Output]] = defaultdict(list)
    for source, output in map(_read, paths):
        outputs[source].append(output)
    found: dict[int, str] = {}
    for source, namesakes in places.items():
        found |= _paired(outputs[source], namesakes)
    return [found[place] for place in range(len(modules))]


def _read(path: str) -> tuple[bytes, Output]:
    table, names = LinkedElf(open_contents(path)).symbol_table()
    kinds, is_defined = table["info"] & 0xF, table["section"] != elf.SHN_UNDEF

    def named(*wanted: int) -> list[bytes]:
        return [name for kind in wanted for name in names.pick((is_defined & (kinds == kind)).nonzero()[0])]

    # ThinLTO adds a suffix to a static that another module comes to use.
    functions, others = (
        {name.partition(b".llvm.")[0] for name in named(*wanted)}
        for wanted in (elf.FUNCTION_TYPES, (elf.STT_OBJECT, elf.STT_TLS))
    )
    return next(iter(named(elf.STT_FILE)), b""), Output(path, functions, others)


def _paired(outputs: list[Output], modules: dict[int, LtoModule]) -> dict[int, str]:
    """Those whose sources have one name are told apart by what only one of the modules defines."""
    definers: defaultdict[bytes, set[int]] = defaultdict(set)
    for place, module in modules.items() if len(modules) > 1 else ():
        for symbol in module.symbols:
            if symbol.is_defined:
                definers[symbol.name].add(place)

    def sole_definers(names: set[bytes]) -> set[int]:
        return {place for name in names if len(definers[name]) == 1 for place in definers[name]}

    found, unplaced = {}, []
    for output in outputs:
        # Functions count first, since a constant may be copied into the modules that read it.
        homes = sole_definers(output.functions) or sole_definers(output.others)
        if len(homes) == 1:
            found[homes.pop()] = output.path
        else:
            unplaced.append(output)
    free = [place for place in modules if place not in found]
    is_in_doubt = len(free) > 1 and any(output.functions or output.others for output in unplaced)
    if is_in_doubt or len(free) != len(unplaced) or len(outputs) != len(modules):
        raise TooLittleEvidenceError
    return found | {place: output.path for place, output in zip(free, unplaced, strict=True)}
