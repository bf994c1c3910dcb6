"""What an image does from reset. These types are public, and their fields are the keys of the JSON."""

from typing import NamedTuple


class Action(NamedTuple):
    """A copy, a clearing, or a call through a table, such as that of a constructor."""

    kind: str  # copy, clear or call
    name: str  # the sections that it sets, or the function that it calls
    address: int  # where it writes, or the table's slot
    size: int | None
    source: int | None  # of a copy
    function: str  # that does it
    file: str | None
    line: int | None


class Handler(NamedTuple):
    """A slot of a Cortex-M's vector table."""

    slot: int
    exception: str  # such as `SysTick` or `IRQ 38`
    handler: str | None  # None if the slot is empty
    address: int
    is_default: bool
    is_enabled: bool  # The run enables or raises it.


class Boot(NamedTuple):
    processor: str
    start: str  # the first function
    actions: list[Action]  # in the order in which they ran
    instructions: int
    stop: str  # where and why the run ended
    is_complete: bool  # The program came to rest, rather than the run being unable to follow it.
    vector_table: int | None
    stack: int | None  # the stack pointer that the table gives
    vectors: list[Handler]
