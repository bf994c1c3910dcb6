"""A Cortex-M cannot start from its vector table, or cannot take an exception through it.

The table must stand first in its memory, or at a multiple of 128 bytes where VTOR can point to it; a long
table needs more. Each vector needs its lowest bit set, which an assembler gives only to a label that is
declared a function. The first word is the stack pointer, which must lie in RAM and clear of the variables.
keepmark finds the table by what it holds, and not by its name.

Bad:

    .text : { KEEP(*(.version)) KEEP(*(.isr_vector)) *(.text*) } > FLASH

Good:

    .text : { KEEP(*(.isr_vector)) KEEP(*(.version)) *(.text*) } > FLASH
"""

from collections.abc import Iterator
from itertools import starmap

from keepmark.checks.rule import Needs, rule
from keepmark.explain.startup import exception_name, who
from keepmark.machine.sections import NEAR, Section, is_near
from keepmark.machine.trace import Access, Interrupt, VectorTable
from keepmark.machine.vectors import SYSTEM_VECTORS
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.startup import Startup, startup_of

CODE = Code("bad-vector-table", Severity.ERROR, __doc__)
ALIGNMENT, WORD = 128, 4
# No RAM lies here: the Armv7-M Architecture Reference Manual, B3.1, keeps these for devices and the system.
NOT_MEMORY = (range(0x4000_0000, 0x6000_0000), range(0xE000_0000, 0x1_0000_0000))
STACK_SLACK = 64  # how far below the end of an array a stack in it may start
Fault = tuple[str, str]  # a clause about the table, and one that says what to do


@rule(CODE, needs=Needs.SECTIONS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if (startup := startup_of(image)) and (unloaded := startup.trace.unloaded_table):
        message = f"the vector table in `{unloaded}` is not loaded, since its section is not allocated"
        allocating = Fix.of(f'declare it with `.section {unloaded}, "a"`')
        yield CODE.finding(unloaded, (image.name, None), message, allocating, section=unloaded)
    if not startup or not (table := startup.trace.table):
        return
    section = startup.section_at(table.address)
    assert section
    faults = (
        *_first_words(startup, table),
        *_place(startup, table, section),
        *_astray(startup, table),
        *_thumb_bits(startup, table),
    )

    def finding(clause: str, fix: str, address: int = table.address) -> Finding:
        placed, home = startup.placed_at(address), (startup.section_at(address) or section).name
        symbol = placed and Symbol(image, placed.sym)
        name, place = (symbol.name, symbol.place) if symbol else (home, (image.name, None))
        return CODE.finding(name, place, f"the vector table `{name}` {clause}", Fix.of(fix), section=home)

    yield from starmap(finding, faults)
    for clause, fix in _alignment(startup, table):
        # VTOR may point to a second table, which is then the one to align.
        moved = startup.trace.table_moves[-1].address
        other = startup.placed_at(moved)
        is_table = other and other.address == moved and other.size >= SYSTEM_VECTORS * WORD
        yield finding(clause, fix, moved if is_table else table.address)
    # What leaves all of its memory to a loader may leave the stack to it too, and then has 0 there.
    is_left_to_loader = table.stack == 0 and not startup.trace.sweeps
    yield from (finding(*each).error_if(not is_left_to_loader) for each in _stack(image, startup, table))


def _first_words(startup: Startup, table: VectorTable) -> Iterator[Fault]:
    reset, fix = table.vectors[0].handler, "start it with the top of the stack, and then the reset handler"
    if table.stack % WORD:
        yield f"starts with `{startup.name_at(table.stack & ~1)}`, and not with a stack pointer", fix
    elif reset <= 1 or not startup.section_at(reset & ~1):
        yield f"has {reset:#010x} for its reset handler, where the image has no code", fix


def _place(startup: Startup, table: VectorTable, section: Section) -> Iterator[Fault]:
    """Code that copies the table can put it anywhere. Two words alone may be a header for a boot loader."""
    trace = startup.trace
    if trace.is_table_read or len(table.vectors) < 2:
        return
    where, fix = f"lies at {startup.placement.at(table.address)}", "put its section first in the script"
    first = next(each for each in trace.sections if is_near(each, section) and each.has_contents)
    start = first.address
    if first != section:
        where += f", behind `{first.name}`"
        # The linker puts a note that the script has no rule for before everything.
        if first.name.startswith(".note") and first.name not in startup.placement.statements:
            region = startup.placement.footprint.region_at(table.address)
            statement = f"{first.name} : {{ *({first.name}) }}" + f" > {region}" * bool(region)
            fix = f"add `{statement}` to the script, after `{section.name}`"
    if table.address % ALIGNMENT:
        yield f"{where}, where the CPU cannot start from it and VTOR cannot point to it", fix
    elif not trace.table_moves and start < table.address and startup.has_run(start, table.address - start):
        yield f"{where}, after code, and nothing points VTOR to it", fix


def _alignment(startup: Startup, table: VectorTable) -> Iterator[Fault]:
    trace = startup.trace
    if not trace.table_moves:
        return
    move = trace.table_moves[-1]
    told = f"{who(startup, move.spot)} sets VTOR to {move.address:#010x}"
    needed = max(ALIGNMENT, 1 << (WORD * table.vectors[-1].number).bit_length())
    if _is_misaligned(startup, move) and (move.address != table.address or table.address % ALIGNMENT == 0):
        yield (
            f"needs an alignment of {needed} bytes, but {told}",
            f"align the table that VTOR points to by {needed}",
        )


def _is_misaligned(startup: Startup, move: Access) -> bool:
    """The CPU joins VTOR and a vector's offset with OR, so they must share no bit."""
    offsets = (WORD * each.number for each in startup.trace.interrupts)
    return any(move.address & each for each in (ALIGNMENT - 1, *offsets))


def _astray(startup: Startup, table: VectorTable) -> Iterator[Fault]:
    if astray := next((each for each in startup.trace.interrupts if is_astray(startup, each)), None):
        move = startup.trace.table_moves[-1]
        told = f"{who(startup, move.spot)} sets VTOR to {move.address:#010x}"
        clause = (
            f"lies at {table.address:#010x}, but {told}, so {exception_name(astray.number)} goes elsewhere"
        )
        yield clause, "set VTOR to the table's own address"


def is_astray(startup: Startup, interrupt: Interrupt) -> bool:
    """Whether VTOR points to flash that is not the image's, or to variables that are no table."""
    table, moves = startup.trace.table, startup.trace.table_moves
    if not (table and moves) or _is_misaligned(startup, move := moves[-1]):
        return False
    if not startup.section_at(move.address):
        # A boot loader points it to the flash beyond itself, and then leaves.
        is_final = move.address < table.address or startup.trace.ending.is_natural
        return (
            is_final
            and abs(table.address - move.address) < NEAR
            and not (interrupt.vector and interrupt.vector.handler & 1)
        )
    if move.address == table.address or not startup.trace.ending.is_natural or interrupt.is_masked:
        return False
    if interrupt.vector and interrupt.vector.handler:
        return not interrupt.vector.handler & 1
    if startup.trace.is_table_read:
        return False
    # An empty slot is for `default-handler` to report, unless the handler is in the table that was left.
    handled = (each.number for each in table.vectors if each.handler and not each.is_default)
    if interrupt.vector:
        return interrupt.is_requested and interrupt.number in handled
    first = startup.placed_at(move.address)
    return first is not None and 0 < first.size < SYSTEM_VECTORS * WORD


def _thumb_bits(startup: Startup, table: VectorTable) -> Iterator[Fault]:
    even = {each.handler: each for each in reversed(table.vectors) if each.handler and not each.handler & 1}
    for handler, vector in even.items():
        if (section := startup.section_at(handler)) and section.is_code and not startup.is_data(handler):
            name = startup.name_at(handler)
            clause = (
                f"has `{name}` for {exception_name(vector.number)} without the Thumb bit, so taking it faults"
            )
            yield clause, f"put `.thumb_func` before `{name}`, or give it `.type {name}, %function`"


def _stack(image: LinkedImage, startup: Startup, table: VectorTable) -> Iterator[Fault]:
    """Only a stack that the run pushes on counts, since startup code may choose another first."""
    used, placement = startup.trace.stack, startup.placement
    if not used or not startup.trace.uses_first_stack:
        return
    top, fix = (table.stack - 1) % (1 << 32), "make its first word the end of free RAM"
    told = f"starts the stack at {table.stack:#010x}"
    section, region = startup.section_at(top), placement.footprint.region_at(top)
    has_ram = any(placement.is_ram(each.name) for each in placement.footprint.declared_regions)
    is_flash = (
        section is not None and section.has_contents and not section.is_writable and not startup.is_placed
    )
    if (
        is_flash
        or any(top in each for each in NOT_MEMORY)
        or (has_ram and not (region and (placement.is_ram(region) or not placement.is_read_only(region))))
    ):
        yield f"{told}, which is outside RAM, and {who(startup, used.spot)} pushes there", fix
        return
    regions = placement.footprint.declared_regions
    region_end = next((each.origin + (each.length or 0) for each in regions if each.name == region), None)
    for placed in startup.placed_symbols(used.address, used.address + used.size):
        symbol, end = Symbol(image, placed.sym), placed.address + placed.size
        # An array may be the stack itself.
        is_stack = (
            placed.address <= used.address
            and table.stack <= end
            and startup.is_blank(placed.address, placed.size)
        )
        users = [each for each in symbol.atom.referrers() if any(name.is_function for name in each.symbols)]
        if users and not (is_stack and end - table.stack <= STACK_SLACK):
            if end < table.stack:  # It starts in free RAM, and grows too far.
                fix = "give the stack more room, or shrink the frames that `keepmark stack --paths` shows"
            elif region_end == table.stack:
                fix = "free some RAM, since the variables leave none for the stack"
            yield f"{told}, so {who(startup, used.spot)} and what it calls push over `{symbol.name}`", fix
            return
