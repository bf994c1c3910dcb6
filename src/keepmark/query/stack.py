"""The rows of `keepmark stack`: depths from the machine code, joined with the policy, names and lines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple, TypeVar

from keepmark.demangle import readable, without_suffix
from keepmark.errors import KeepmarkError
from keepmark.hosts import normal_path
from keepmark.machine.firmware import Firmware
from keepmark.machine.processors import processor_for
from keepmark.model.fates import Cause
from keepmark.model.findings import Place
from keepmark.model.stack import StackPolicy, Total, Why
from keepmark.objects.contents import Format, open_contents
from keepmark.query.image import Image
from keepmark.query.lines import SYSTEM_HEADER
from keepmark.query.lookup import fits, is_glob
from keepmark.query.startup import RUN_MACHINES
from keepmark.query.symboliser import symbolise, symbolisers
from keepmark.query.symtab import SymbolRef, shown_path
from keepmark.record import codec
from keepmark.stack.code import Code
from keepmark.stack.depths import Declared, Depths, Step
from keepmark.stack.entries import Entries
from keepmark.stack.frames import Frames, Gap
from keepmark.stack.pointers import Pointers

T = TypeVar("T")
MOST_UNASKED = 10_000  # instructions
MOST_FOR_A_FRAME = 500  # instructions of its callees
# The annotations that keepmark.h spells
BUDGET, CALLS = "keepmark.stack_budget", "keepmark.stack_calls"
RECURSION, FRAME = "keepmark.stack_recursion", "keepmark.stack_frame"
AT = " at address "  # between a name and the address of the one definition that is meant
RESET, HANDLER, TASK, FUNCTION = "reset", "handler", "task", "function"


class Measured(NamedTuple):
    """A row, before its addresses have become names and lines."""

    location: int
    kind: str
    frame: int
    context: int
    worst: int
    path: list[Step]
    gaps: Sequence[Gap]


class Room(NamedTuple):
    """What lies beneath the first stack pointer."""

    reserved: int | None  # the size of the section or the array that it starts at the top of
    holder: str
    free: int  # down to the nearest variable
    victim: str | None
    least: int | None  # what the script asks to be left free for it, where that lies elsewhere


@lru_cache(maxsize=1)
def frames_of(image: Image) -> Frames | None:
    """None unless it is a bare-metal image that is still there, with symbols, of a known architecture."""
    record = image.record
    if record.failure or record.options.get("machine") not in RUN_MACHINES or not image.placement:
        return None
    if not record.has_image:
        return None
    contents = open_contents(record.image_path)
    processor = processor_for(Firmware(contents)) if contents.format is Format.ELF else None
    return Frames(code) if processor and (code := Code(processor)).functions else None


def frame_at(image: Image, address: int) -> Total | None:
    """What the function that starts there takes for itself."""
    if not (frames := frames_of(image)):
        return None
    if (
        location := next((each for each in (address, address | 1) if each in frames.code.starts), None)
    ) is None:
        return None
    frame = frames.glance_at(location, MOST_FOR_A_FRAME)
    return Total(frame.size, not frame.gaps)


class StackUse:
    def __init__(self, image: Image, frames: Frames, policy: StackPolicy) -> None:
        self._image, self._frames, self._code, self.policy = image, frames, frames.code, policy
        self.entries = Entries(frames)
        self.is_earlier = False  # The policy was written for a later link, and may name what this one lacks.

    def name_at(self, location: int) -> str:
        return readable(self._code.name_at(location))

    def holder_of(self, site: int) -> str:
        """The name by which the policy speaks of the function that holds an instruction."""
        return readable(without_suffix(self._code.name_at(self._code.extent(site).start)))

    @cached_property
    def _names(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for name, location, *_ in self._code.functions:
            for each in {name, without_suffix(name), readable(name), readable(without_suffix(name))}:
                found[each].append(location)
        return dict(found)

    def matching(self, pattern: str) -> list[int]:
        """The locations of the functions that a name or a glob means, with the compiler's clones of them."""
        if own := re.fullmatch(rf"(.*){AT}(\d+)", pattern):
            found = self.matching(own[1])
            symbols = [without_suffix(self._code.name_at(each)) for each in found]
            is_alone = sum(self._code.name_at(each) in symbols for each in found) <= 1
            return [each for each in found if is_alone or each & ~1 == int(own[2])]
        names = [each for each in self._names if fits(pattern, each)] if is_glob(pattern) else []
        return sorted({location for each in (pattern, *names) for location in self._names.get(each, ())})

    def required(self, pattern: str, where: str = "") -> list[int]:
        if (found := self.matching(pattern)) or self.is_earlier:
            return found
        from difflib import get_close_matches

        near = get_close_matches(pattern, self._names, n=1)
        hint = f"did you mean `{near[0]}`?" if near else "it may have been inlined or removed"
        raise KeepmarkError(f"{self._image.title} has no function `{pattern}`{where}; {hint}")

    def _by_address(self, table: Mapping[str, T]) -> dict[int, list[T]]:
        found = defaultdict(list)
        for pattern, value in table.items():
            for location in self.matching(pattern):
                found[location & ~1].append(value)
        return found

    @cached_property
    def _depths(self) -> Depths:
        policy = self.policy
        # A misspelt target would make a figure too low, and so it is an error.
        calls = {
            address: [
                at for names in lists for each in names for at in self.required(each, " for `stack.calls`")
            ]
            for address, lists in self._by_address(policy.calls).items()
        }
        recursion, frames = (
            {address: max(values) for address, values in self._by_address(table).items()}
            for table in (policy.recursion, policy.frame)
        )
        depths = Depths(self._frames, Declared(calls, recursion, frames))
        depths.pointers.entries = set(self.tasks if self._code.vtables else ())
        return depths

    @cached_property
    def tasks(self) -> list[int]:
        declared = (at for each in self.policy.tasks for at in self.required(each, " for `stack.tasks`"))
        return list(dict.fromkeys((*self.entries.tasks[0], *declared)))

    @cached_property
    def handlers(self) -> list[int]:
        """One for each vector, and then those that the policy adds."""
        declared = (
            at for each in self.policy.handlers for at in self.required(each, " for `stack.handlers`")
        )
        found = self.entries.handlers
        return [*found, *(each for each in dict.fromkeys(declared) if each not in found)]

    def measure(self, location: int) -> Measured:
        depth, kind, context = self._depths.of(location), FUNCTION, 0
        gaps: Sequence[Gap] = ()
        if location == self.entries.reset:
            kind = RESET
        elif location in self.handlers:
            kind, context = HANDLER, self.entries.contexts[0]
        elif location in self.tasks:
            kind, (context, gaps) = TASK, self._context_of(location)
        frame, path = self._frames.of(location).size, self._depths.path(location)
        gaps = list(dict.fromkeys((*depth.gaps, *gaps)))
        return Measured(location, kind, frame, context, context + depth.worst, path, gaps)

    def _context_of(self, task: int) -> tuple[int, Sequence[Gap]]:
        """A Cortex-M moves to another stack for a handler. Elsewhere a handler may run on the task's."""
        if self.policy.context is not None:
            return self.policy.context, ()
        if fixed := self.entries.contexts[1]:
            return fixed, ()
        if not self.handlers and not self.entries.knows_handlers:
            return 0, [Gap(Why.CONTEXT, task)]
        depths = list(map(self._depths.of, self.handlers))
        return max((each.worst for each in depths), default=0), [gap for each in depths for gap in each.gaps]

    @cached_property
    def roots(self) -> list[Measured]:
        """With a row for each place that brings in unknown handlers or tasks, until the policy lists them."""
        entries, policy = self.entries, self.policy
        starts = dict.fromkeys((entries.reset, *entries.secure, *self.handlers, *self.tasks))
        found = list(map(self.measure, starts))
        moves = sorted({*entries.moves, *self._depths.moves})
        unknown = [(HANDLER, Gap(Why.VECTORS, each)) for each in moves if not policy.handlers]
        unknown += [(TASK, Gap(Why.ENTRY, each)) for each in entries.tasks[1] if not policy.tasks]
        return found + [Measured(gap.site, kind, 0, 0, 0, [], [gap]) for kind, gap in unknown]

    def reset_if_quick(self) -> Measured | None:
        """None once it is seen to have no bound, or so much code that a check nobody asked for is slow."""
        is_fatal = None if self.policy.calls or self.policy.frame else Pointers(self._frames).has_certain_gap
        is_quick = self._frames.finishes(self.entries.reset, MOST_UNASKED, is_fatal)
        return self.measure(self.entries.reset) if is_quick else None

    def places(self, locations: Iterable[int]) -> dict[int, Place]:
        record, wanted = self._image.record, sorted(set(locations))
        found: dict[int, Place] = dict.fromkeys(wanted, (None, None))
        # Linkers leave the lines of dropped code at address 0, where they hide those of firmware.
        sites = record.part(codec.SITES)
        wanted = [each for each in wanted if each >= (sites.dropped_code_size[0] if sites else 0)]
        for program in symbolisers(record.options.get("machine")) if wanted else ():
            answers = symbolise(program, record.image_path, [(f"{each & ~1:#x}", True) for each in wanted])
            for location, frames in zip(wanted, answers, strict=True):
                if frames:
                    own = next((each for each in frames if not SYSTEM_HEADER.search(each.file)), frames[-1])
                    found[location] = normal_path(shown_path(own.file, record.directory)), own.line
            if any(answers):
                break
        return found

    def _leaves_first_stack(self) -> bool:
        """Whether a part of the deepest path from reset may run on another stack."""
        reset, first = self.entries.reset, self.entries.first_stack
        on_path = (self._frames.of(each.location) for each in self.measure(reset).path)
        return any(top != first for frame in on_path for top in frame.stacks) or any(
            self._frames.of(each).selects_process_stack for each in self._depths.reached_from(reset)
        )

    @cached_property
    def room(self) -> Room | None:
        """None unless the reset path keeps to one stack, which starts in a section or just above one."""
        if self._leaves_first_stack():
            return None
        firmware, top = self._code.firmware, self.entries.first_stack
        below = [each for each in firmware.sections if top and each.is_writable and each.address < top]
        if not top or not below or top - below[-1].end > 1 << 24:
            return None
        section, array = below[-1], self._code.variable_at(top - 1)
        variables = [each for each in firmware.symbols if each.end <= top and each != array]
        victim = next((each for each in reversed(variables) if each.address >= below[0].address), None)
        is_own = section.holds(top - 1) and not (victim and section.holds(victim.address))
        start = array.address if array else section.address if is_own else None
        return Room(
            None if start is None else top - start,
            readable(array.name) if array else section.name,
            top - (victim.end if victim else below[0].address),
            victim and readable(victim.name),
            firmware.value("_Min_Stack_Size"),  # Source: the scripts that STM32CubeMX writes.
        )


def stack_use(image: Image, *policies: StackPolicy | None) -> StackUse | None:
    """With what the source's annotations declare, unless a policy says otherwise."""
    frames = frames_of(image)
    policy = reduce(StackPolicy.joined, filter(None, policies), annotated(image))
    return StackUse(image, frames, policy) if frames else None


def _key_of(image: Image, sym: SymbolRef, name: str) -> str:
    """What is declared on one static function must not give a bound to a namesake in another file."""
    address = image.addresses.of_definition(sym.row).address
    return name if address is None else f"{name}{AT}{address}"


def annotated(image: Image) -> StackPolicy:
    """What the macros of keepmark.h say of the functions that the image still has."""
    numbers: dict[str, dict[str, int]] = {BUDGET: {}, RECURSION: {}, FRAME: {}}
    calls = {}
    for sym in image.symtab.marked:
        if not (marked := sym.marked) or not marked.is_function:
            continue
        for request, _, text in (each.partition("=") for each in marked.annotations):
            # The budget of an inlined function stays, so that the gate says that it was not checked.
            if (request == CALLS or request in numbers) and image.loss(sym) in (None, Cause.INLINED):
                key = marked.name if request == BUDGET else _key_of(image, sym, marked.name)
                if request == CALLS:
                    calls[key] = tuple(filter(None, map(str.strip, text.split(","))))
                elif found := re.fullmatch(r"[ (]*([1-9]\d{0,9})[uUlL]*[ )]*", text):
                    numbers[request][key] = min(int(found[1]), numbers[request].get(key, int(found[1])))
                else:
                    raise KeepmarkError(
                        f"{marked.file}:{marked.line}: `{request}` needs a decimal number, not `{text}`"
                    )
    return StackPolicy(numbers[BUDGET], calls, numbers[RECURSION], numbers[FRAME])
