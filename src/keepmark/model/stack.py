"""How deep stacks can get. These types are public, and their fields are the keys of the JSON."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

# The annotations that keepmark.h spells
BUDGET, CALLS = "keepmark.stack_budget", "keepmark.stack_calls"
RECURSION, FRAME = "keepmark.stack_recursion", "keepmark.stack_frame"
STACK_REQUESTS = (BUDGET, CALLS, RECURSION, FRAME)


class Why(StrEnum):
    """What keeps a figure from being a bound."""

    RECURSION = "recursion"
    DYNAMIC = "dynamic-frame"
    CALL = "indirect-call"
    TABLE = "unchecked-index"
    VIRTUAL = "virtual-call"
    JUMP = "indirect-jump"
    OUTSIDE = "outside-image"
    INSTRUCTION = "unknown-instruction"
    TANGLED = "too-complex"
    ENTRY = "unknown-entry"
    VECTORS = "unknown-handlers"
    CONTEXT = "unknown-context"


class StackStep(NamedTuple):
    """A function on the deepest path, with the line on which it calls the next."""

    name: str
    frame: int  # what it holds at that call, which is nothing at a tail call
    file: str | None
    line: int | None
    recursion: int  # what further turns of a declared recursion add


class Unbounded(NamedTuple):
    """A place beneath which the depth is not known."""

    reason: str
    function: str
    address: int
    file: str | None
    line: int | None
    message: str
    fix: str


class StackRow(NamedTuple):
    name: str
    kind: str  # reset, handler, task or function
    frame: int  # its own
    worst: int  # `context` and all of `path`; only a floor unless it is `bounded`
    bounded: bool
    context: int  # what an interrupt or a switch of tasks puts on this stack
    path: list[StackStep]
    unbounded: list[Unbounded]


class Total(NamedTuple):
    worst: int
    bounded: bool


class Stacks(NamedTuple):
    rows: list[StackRow]
    # The reset path with the deepest handler on top, and with every handler on top. None where rows were
    # asked for by name, or the handlers cannot be listed.
    one_interrupt: Total | None
    all_nested: Total | None


class StackChange(NamedTuple):
    """A row whose figure differs between two links. A side that lacks the row has None."""

    name: str
    old: Total | None
    new: Total | None
    function: str | None  # the one whose frame on the deepest path changed most

    @property
    def delta(self) -> int:
        return (self.new.worst if self.new else 0) - (self.old.worst if self.old else 0)


class StackPolicy(NamedTuple):
    """The table `stack` of keepmark.toml. The keys of each field are names or globs."""

    budget: Mapping[str, int] = {}
    calls: Mapping[str, tuple[str, ...]] = {}  # what the indirect calls in a function can reach
    recursion: Mapping[str, int] = {}  # how many calls of a function can be under way at once
    frame: Mapping[str, int] = {}  # the most that a function with `alloca` takes for itself
    tasks: tuple[str, ...] = ()
    handlers: tuple[str, ...] = ()
    context: int | None = None  # the most that interrupts and the kernel put on a task's stack
    self_contained: bool | None = None  # No virtual call, or one of that form, leads out of the image.

    def joined(self, other: "StackPolicy") -> "StackPolicy":
        """Where both have a key, the other's value holds."""
        return StackPolicy(
            {**self.budget, **other.budget},
            {**self.calls, **other.calls},
            {**self.recursion, **other.recursion},
            {**self.frame, **other.frame},
            (*self.tasks, *other.tasks),
            (*self.handlers, *other.handlers),
            self.context if other.context is None else other.context,
            self.self_contained if other.self_contained is None else other.self_contained,
        )
