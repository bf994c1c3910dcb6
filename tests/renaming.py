"""Random firmware, healthy or with faults, whose script's symbols and output sections can be renamed."""

import random
import re

from boards import Board

FAULTS = {
    "no copy of the second section": ("COPY(_sifast, _sfast, _efast)", ""),
    "no clearing of the second bank": ("CLEAR(_sbank, _ebank)", ""),
    "no constructors": ("CALL(_sinit, _einit)", ""),
    "a late clearing": ("*(volatile int *)0x40000000", "CLEAR(_sbss, _ebss) *(volatile int *)0x40000000"),
    "the wrong source": ("COPY(_sidata", "COPY(_etext"),
    "no wildcard": ("*(.bss*)", "*(.bss)"),
    "an early end": ("*(.fast) . = ALIGN(4); _efast = .;", "_efast = .; *(.fast)"),
    "no sorting": ("SORT(.init_array.*)", ".init_array.*"),
}
PARTS = {
    "flash": ".ctors_here : { _sinit = .; KEEP(*(SORT(.init_array.*))) _einit = .; } > FLASH"
    " .bank : { _sbank = .; *(.bss.banked) _ebank = .; } > TCM",
    "ram": (
        "_sifast = LOADADDR(.quick); .quick : { _sfast = .; *(.fast) . = ALIGN(4); _efast = .; } > TCM "
        "AT > FLASH"
    ),
    "start": "COPY(_sifast, _sfast, _efast) CLEAR(_sbank, _ebank) CALL(_sinit, _einit)",
    "definitions": 'IN(".fast") volatile int gain = 7; volatile int banked, ready;'
    "__attribute__((constructor(200))) void second(void) { ready = 2; }"
    "__attribute__((constructor(101))) void first(void) { ready = 1; }"
    "void tick(void) { banked += gain; }",
}
SYMBOLS = "_estack _etext _sidata _sdata _edata _sbss _ebss _sinit _einit _sbank _ebank _sifast _sfast _efast"
OUTPUTS = ".vectors .text .data .bss .heap .ctors_here .bank .quick"
# Each of these once meant something to keepmark.
MISLEADING = "_extram_vma _counters_start heap_end stack_limit noinit_size __bss_end__ ctor_list data_load x"
MISLEADING_OUTPUTS = ".noinit .ble_stack .boot_header .uninit .a"


class RenamedBoard(Board):
    def __init__(self, project, seed, is_renamed):
        pick = random.Random(seed)
        self.faults = pick.sample(sorted(FAULTS), pick.choice([0, 1, 1, 2]))
        uses, options = (
            pick.choice(["+ gain + banked + ready", "+ ready"]),
            pick.choice(["-Os", "-O0", "-O2"]),
        )
        self._symbols = _shuffled(pick, SYMBOLS, MISLEADING) if is_renamed else {}
        self._outputs = _shuffled(pick, OUTPUTS, MISLEADING_OUTPUTS) if is_renamed else {}
        changes = [part for name in self.faults for part in FAULTS[name]]
        vector = ("int main(void);", "int main(void); void tick(void);", "/* vectors */", ", tick")
        options = f"-nostdlib -Wl,--gc-sections -fno-toplevel-reorder {options}"
        super().__init__(project, *changes, *vector, uses=uses, options=options, **PARTS)

    def _texts(self):
        texts = {
            name: re.sub(r"\w+", lambda word: self._symbols.get(word[0], word[0]), text)
            for name, text in super()._texts().items()
        }
        output = r"\.\w+(?= (\(NOLOAD\) )?:)|(?<=LOADADDR\()\.\w+"
        texts["board.ld"] = re.sub(
            output, lambda word: self._outputs.get(word[0], word[0]), texts["board.ld"]
        )
        return texts


def _shuffled(pick, names, others):
    """They swap names among themselves, so that a start may be called an end."""
    old = names.split()
    return dict(zip(old, pick.sample([*old, *others.split()], len(old)), strict=True))


def disagreement(project, seed):
    """What is wrong with the verdicts on one program under its two sets of names, if anything."""
    plain, renamed = (RenamedBoard(project, seed, each) for each in (False, True))
    if plain.verdicts != renamed.verdicts:
        return f"{plain.faults}: {plain.verdicts} becomes {renamed.verdicts}"
    if bool(plain.faults) != bool(plain.verdicts):
        return f"{plain.faults} gives {plain.verdicts}"
    return None
