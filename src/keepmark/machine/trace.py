"""What an image did when it was run from reset. These values are cached, and need no decoder to read."""

from enum import StrEnum
from typing import NamedTuple

from keepmark.machine.sections import Section

MOST_STEPS = 250_000  # instructions, over all the paths that are tried
# Where the stacks of Arm's other modes are taken to be, until code sets them
UNSET_STACKS = range(0xDFFF_0000, 0xDFFF_F001)


class Ending(StrEnum):
    """Why a path went no further. Each value reads on from "the run stopped at PLACE:"."""

    ENDLESS = "it loops for ever"
    IDLE = "it reaches no new code"
    EXIT = "the program ends or resets the chip"
    TRAP = "it traps, or calls a supervisor that is not run"
    INSTRUCTION = "keepmark does not know the instruction"
    TARGET = "it jumps to an address that only the chip knows"
    OUTSIDE = "it calls code outside the image, such as a routine in ROM"
    REWRITTEN = "it has put unknown bytes over its own code, as when it moves itself from where it is loaded"
    RETURN = "it returns, and nothing called it"
    FALL = "it runs off the end of the code"
    DATA = "it jumps into data"
    ARM_STATE = "it enters Arm code, which a Cortex-M cannot run"
    MMU = "it turns on an MMU that moves the image"
    NOT_RUN = "nothing was run"
    STEPS = f"it is past the limit of {MOST_STEPS:,} instructions"
    MEMORY = "it is past the limit of 64 MiB of memory"
    RUNAWAY = "a loop that writes memory never meets its end"
    STUCK = "a loop that sets memory up never moves on"

    @property
    def is_natural(self) -> bool:
        """Whether the program itself has come to rest, rather than the run being unable to follow it."""
        return self in (Ending.ENDLESS, Ending.IDLE, Ending.EXIT)


class Hidden(StrEnum):
    """How memory may have been set without the run seeing it. Each value reads on from "PLACE"."""

    DMA = "gives its address to a peripheral, as for a copy by DMA"
    UNBOUNDED = "writes memory between bounds that only the chip knows"
    ALIAS = "writes what may be the same memory at another address"
    ELSEWHERE = "copies it from an address at which the image does not store it"


class Spot(NamedTuple):
    """A moment of the run."""

    step: int
    address: int  # of the instruction
    callers: tuple[int, ...]  # the call instructions that led there, outermost first


class Sweep(NamedTuple):
    """A run of stores that copies or clears adjacent bytes."""

    start: int
    size: int
    source: int | None  # None for a clearing
    spot: Spot
    is_fill: bool = False  # It stores neither zeros nor a copy, and is named only where it does harm.

    @property
    def end(self) -> int:
        return self.start + self.size

    def holds(self, address: int) -> bool:
        return self.start <= address < self.end

    def meets(self, section: Section) -> bool:
        return self.start < section.end and section.address < self.end


class Attempt(NamedTuple):
    """A loop that goes over a section and fails to set it up: it leaves gaps, or copies the wrong bytes."""

    sweep: Sweep
    width: int  # of each store
    step: int


class BadUse(NamedTuple):
    """The first use of a variable or function that does not hold what the image gives it."""

    address: int
    spot: Spot
    wrong: Sweep | None  # what gave it other bytes; None if nothing had set it
    exception: int | None = None  # the one that it handles, if `spot` enables or raises that


class Wipe(NamedTuple):
    """A value that code stored in a variable, and that a later copy or clearing replaced."""

    address: int
    store: Spot
    is_sure: bool  # that the two values differ; the first may have come from a peripheral
    sweep: Sweep
    use: Spot | None  # None if the run touches the variable no more


class JunkUse(NamedTuple):
    """A loop that writes memory, and depends on a register that nothing has set since reset."""

    register: str
    address: int | None  # where it stores that value; None if its place or its end depends on it
    spot: Spot


class Doubt(NamedTuple):
    """A section of which nothing can be claimed after some moment."""

    section: int  # its address
    how: Hidden
    spot: Spot


class TableCall(NamedTuple):
    """A call through a pointer that the image stores."""

    slot: int
    target: int
    spot: Spot


class Access(NamedTuple):
    address: int
    size: int
    spot: Spot


class Vector(NamedTuple):
    number: int  # Arm's exception number, which is the index in the table
    handler: int  # as the table has it, with the Thumb bit
    is_default: bool  # It is weak or the one that most vectors share, and it never returns.


class VectorTable(NamedTuple):
    address: int
    stack: int
    vectors: list[Vector]


class Interrupt(NamedTuple):
    """An exception that the run raises, or enables and leaves enabled."""

    number: int
    spot: Spot
    vector: Vector | None  # in the table that was then in force; None if that is not known
    is_masked: bool  # It was only enabled, and all interrupts were masked at the end.
    is_requested: bool = True  # Otherwise it is an IRQ that waits for its peripheral, which may never ask.


class Trace(NamedTuple):
    processor: str
    sections: list[Section]
    is_loaded: bool  # A loader puts the whole image in RAM.
    start: int
    has_reached_main: bool
    ending: Ending
    end: Spot
    untried: list[Spot]  # the unknown branches whose other ways were not followed
    # Of those before a bad use, the steps and places that have more to come than what the run did
    openings: list[tuple[int, int]]
    sweeps: list[Sweep]
    flood: Sweep | None  # all that the loop would write which the run stopped at, for its length
    attempts: list[Attempt]
    uses: list[BadUse]
    wipes: list[Wipe]
    unset: list[tuple[int, int]]  # the ranges that need setting up and that nothing wrote
    doubts: list[Doubt]
    calls: list[TableCall]
    constructors: list[int]  # the functions that sections of the type INIT_ARRAY list
    seen: list[int]  # the instructions that ran on any path, in order of address
    unfinished: list[int]  # places in functions that were running at the end, with calls or stores to come
    unread: list[
        tuple[int, int]
    ]  # the places and values of stored pointers to what is unset, if never loaded
    stores_in_place: list[Access]  # the first to each variable that runs where the image stores it
    misaligned: list[Access]
    without_gp: Access | None  # the first use of `gp` before it is loaded
    without_tp: Spot | None  # the first access through `tp` before it is loaded
    without_fpu: Spot | None  # the first floating-point instruction that a Cortex-M runs with its FPU off
    stack: Access | None  # the part of the first stack that the run used
    sets_stack: bool  # Otherwise whatever starts the image has set one up.
    uses_first_stack: bool  # It pushes on the one that the vector table gives.
    table: VectorTable | None
    unloaded_table: str | None  # a section that holds a vector table, and that is not loaded
    is_table_read: bool
    table_moves: list[Access]  # the values that are written to VTOR
    interrupts: list[Interrupt]
    junk: JunkUse | None  # the first among the loops that set memory up
    past_table: Access | None  # the word beyond the constructors through which the run ends by calling
    usurper: int | None  # code that is stored first in ROM, and does not lead to the entry point
    lacks_runtime: bool  # It is an AVR's, and nothing does the job of avr-libc's startup file.

    @property
    def vain_copies(self) -> list[Sweep]:
        """Those of a section onto itself, or over one that is stored where it runs."""
        return [each.sweep for each in self.attempts if each.sweep.source is not None]


def not_run(sections: list[Section]) -> Trace:
    """For an image that cannot be run. All is still to do, so only what no live code refers to is judged."""
    return Trace(
        processor="",
        sections=sections,
        is_loaded=False,
        start=-1,
        has_reached_main=False,
        ending=Ending.NOT_RUN,
        end=Spot(0, 0, ()),
        untried=[],
        openings=[],
        sweeps=[],
        flood=None,
        attempts=[],
        uses=[],
        wipes=[],
        unset=[(each.address, each.end) for each in sections if each.needs_setup],
        doubts=[],
        calls=[],
        constructors=[],
        seen=[],
        unfinished=[-1],
        unread=[],
        stores_in_place=[],
        misaligned=[],
        without_gp=None,
        without_tp=None,
        without_fpu=None,
        stack=None,
        sets_stack=False,
        uses_first_stack=False,
        table=None,
        unloaded_table=None,
        is_table_read=False,
        table_moves=[],
        interrupts=[],
        junk=None,
        past_table=None,
        usurper=None,
        lacks_runtime=False,
    )
