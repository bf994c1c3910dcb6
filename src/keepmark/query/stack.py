"""The rows of `keepmark stack`: depths from the machine code, joined with the policy, names and lines."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import chain, takewhile
from typing import Any, NamedTuple, TypeVar

from keepmark.demangle import readable, without_suffix
from keepmark.errors import KeepmarkError
from keepmark.hosts import normal_path
from keepmark.machine.cached import cached, digest
from keepmark.machine.firmware import Firmware
from keepmark.machine.processors import processor_for
from keepmark.model.findings import Place
from keepmark.model.stack import BUDGET, CALLS, FRAME, RECURSION, StackPolicy, Total, Why
from keepmark.names import STACK_LIMITS, STACK_SIZES, SYSTEM_HEADER
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.constants import EM_AVR
from keepmark.query.image import Image
from keepmark.query.inlined import inlined_calls
from keepmark.query.lookup import fits, is_glob
from keepmark.query.stack_marks import StackMark, stack_marks
from keepmark.query.startup import RUN_MACHINES, startup_of
from keepmark.query.symboliser import symbolise, symbolisers
from keepmark.query.symtab import shown_path
from keepmark.record import cache, codec
from keepmark.stack.code import Code
from keepmark.stack.depths import Declared, Depths, Step
from keepmark.stack.entries import Entries
from keepmark.stack.frames import Frames, Gap
from keepmark.stack.pointers import Pointers

T = TypeVar("T")
LARGEST_RAM = 16 << 20  # bytes
MOST_FOR_A_FRAME = 500  # instructions of its callees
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
    """What lies beneath the top of the stack that the deepest path from reset runs on."""

    used: int  # by that path
    reserved: int | None  # the size of the section or the array that it starts at the top of
    holder: str
    free: int | None  # down to the victim
    victim: str | None  # the nearest variable, a section that ends at the stack's limit, or a region's start
    is_region: bool
    least: tuple[str, int] | None  # the symbol by which the script asks for room, and how much


def is_firmware(image: Image) -> bool:
    """Whether it is a bare-metal image that is still there, of a known architecture."""
    record = image.record
    is_known = not record.failure and record.options.get("machine") in RUN_MACHINES
    return is_known and bool(image.placement) and record.has_image


@lru_cache(maxsize=1)
def frames_of(image: Image) -> Frames | None:
    """None unless it is a firmware with symbols."""
    if not is_firmware(image):
        return None
    contents = open_contents(image.record.image_path)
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
        self.entries, self.marks = Entries(frames), stack_marks(image)
        self.is_earlier = False  # The policy was written for a later link, and may name what this one lacks.

    def name_at(self, location: int) -> str:
        return readable(self._code.name_at(location))

    def bytes_at(self, site: int) -> bytes:
        return self._code.firmware.read(site & ~1, 4)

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
        names = [each for each in self._names if fits(pattern, each)] if is_glob(pattern) else []
        return sorted({location for each in (pattern, *names) for location in self._names.get(each, ())})

    def required(self, pattern: str, where: str = "") -> list[int]:
        if (found := self.matching(pattern)) or self.is_earlier:
            return found
        from difflib import get_close_matches

        near = get_close_matches(pattern, self._names, n=1)
        hint = f"did you mean `{near[0]}`?" if near else "it may have been inlined or removed"
        raise KeepmarkError(f"{self._image.title} has no function `{pattern}`{where}; {hint}")

    def locations_of(self, mark: StackMark) -> list[int]:
        return [at for each in mark.addresses for at in (each, each | 1) if at in self._code.starts]

    @cached_property
    def budgeted(self) -> list[int]:
        named = (at for each in self.policy.budget for at in self.matching(each))
        return [*named, *(at for each in self._marked(BUDGET) for at in self.locations_of(each))]

    def _marked(self, request: str) -> list[StackMark]:
        return [each for each in self.marks if each.request == request]

    def _hosts_of(self, mark: StackMark) -> Iterable[int]:
        return {each & ~1 for each in self._code.starts} if mark.hosts is None else mark.hosts

    def _by_address(
        self, table: Mapping[str, T], marked: Iterable[tuple[StackMark, T]]
    ) -> dict[int, list[T]]:
        found = defaultdict(list)
        for pattern, value in table.items():
            for location in self.matching(pattern):
                found[location & ~1].append(value)
        for mark, value in marked:
            for address in mark.addresses:
                found[address].append(value)
        return found

    def _numbers(self, table: Mapping[str, int], request: str) -> dict[int, int]:
        found = self._by_address(table, ((each, each.number) for each in self._marked(request)))
        return {address: max(values) for address, values in found.items()}

    def _targets(self, names: Iterable[str]) -> list[int]:
        """A misspelt target would make a figure too low, and so it is an error."""
        return [at for each in names for at in self.required(each, " for `stack.calls`")]

    def _inlined_by_policy(self) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Each host of a function whose calls the policy declares, where debug information shows it."""
        declared = {pattern: names for pattern, names in self.policy.calls.items() if names}
        spelt = (re.findall(r"\w+", each.rpartition("::")[2]) for each in declared)
        words = {max(each, key=len) for each in spelt if each}
        for call in inlined_calls(self._image.record.image_path, words):
            for pattern, names in declared.items():
                if any(fits(pattern, each) for each in (call.name, call.symbol, readable(call.symbol))):
                    yield from ((at & ~1, names) for at in self.matching(call.callers[-1]))

    @cached_property
    def _declared(self) -> Declared:
        """The mark of an inlined function adds to its host's, and says nothing of the host's own code."""
        policy, inlined = self.policy, defaultdict[int, list[int]](list)
        named = self._by_address(policy.calls, ((each, each.targets) for each in self._marked(CALLS)))
        calls = {address: self._targets(chain(*lists)) for address, lists in named.items()}
        for mark in self._marked(CALLS):
            targets = [at for each in mark.targets for at in self.matching(each)]
            for host in self._hosts_of(mark):
                inlined[host] += self._targets(mark.targets) if mark.hosts and host in calls else targets
        for host, names in self._inlined_by_policy() if calls else ():
            inlined[host] += (at for each in names for at in self.matching(each))
        frames = self._numbers(policy.frame, FRAME)
        for mark in self._marked(FRAME):
            for host in frames.keys() & self._hosts_of(mark):
                frames[host] += mark.number
        recursion = self._numbers(policy.recursion, RECURSION)
        return Declared(calls, recursion, frames, bool(policy.self_contained), dict(inlined))

    @cached_property
    def _depths(self) -> Depths:
        depths = Depths(self._frames, self._declared)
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

    def shares(self, row: Measured) -> list[tuple[str, int]]:
        found = self._depths.shares(row.location) if row.path else {}
        return [(self.name_at(location), size) for location, size in sorted(found.items()) if location >= 0]

    def definition_of(self, location: int) -> tuple[str, str]:
        return self._code.definition_of(location)

    def deepest_clones(self, measured: Iterable[Measured]) -> list[Measured]:
        """One row for each function of the source, which a compiler may have split or cloned."""
        ranked = sorted(measured, key=lambda each: (each.worst, len(each.path)))
        clones = defaultdict(list)
        for each in ranked:
            clones[self.definition_of(each.location), bool(each.path)].append(each)
        return [
            rows[-1]._replace(gaps=list(dict.fromkeys(gap for each in rows[::-1] for gap in each.gaps)))
            for rows in clones.values()
        ]

    def _context_of(self, task: int) -> tuple[int, Sequence[Gap]]:
        """A Cortex-M moves to another stack for a handler. Elsewhere all may nest on the task's."""
        if self.policy.context is not None:
            return self.policy.context, ()
        if fixed := self.entries.contexts[1]:
            return fixed, ()
        if not self.handlers and not self.entries.knows_handlers:
            return 0, [Gap(Why.CONTEXT, task)]
        depths = list(map(self._depths.of, self.handlers))
        return sum(each.worst for each in depths), [gap for each in depths for gap in each.gaps]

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

    @cached_property
    def possible_tasks(self) -> list[Measured]:
        """What a kernel that is not known may start. AVR's pointers look too much like other numbers."""
        reached = self._depths.reached_from(*(each.location for each in self.roots if each.path))
        found = self._depths.pointers.endless(reached) if self._code.word > 2 else ()
        return [self.measure(each) for each in found if each not in self.entries.task_exits]

    def bounded_reset(self) -> Measured | None:
        """None if it has no bound, which often shows long before all of its code has been read.

        A virtual call is let pass, since a class outside the image could only add to the figure.
        """
        is_declared = self.policy.calls or self.policy.frame or self._marked(CALLS) or self._marked(FRAME)
        is_fatal = None if is_declared else Pointers(self._frames).has_certain_gap
        if not self._frames.finishes(self.entries.reset, is_fatal=is_fatal):
            return None
        reset = self.measure(self.entries.reset)
        return reset if all(each.why is Why.VIRTUAL for each in reset.gaps) else None

    def remembered(self, kind: Any, question: Sequence[object], answer: Callable[[], T]) -> T:
        """An answer from the cache, if the image and the policy are those that it was worked out for."""
        record = self._image.record
        tools = symbolisers(record.options.get("machine"))
        key = digest(
            self._code.firmware.contents,
            (
                question,
                self.policy,
                [each._replace(place=(None, None)) for each in self.marks],
                self.is_earlier,
                record.directory,
                record.evidence,
                tools,
                self._regions,
            ),
        )
        return cached(kind, cache.image_entry(f"{key}-stack"), answer)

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
                    own = next(
                        (each for each in frames if not re.search(SYSTEM_HEADER, each.file)), frames[-1]
                    )
                    found[location] = normal_path(shown_path(own.file, record.directory)), own.line
            if any(answers):
                break
        return found

    def _stack_of(self, reset: Measured) -> tuple[int | None, int]:
        """The top of the stack that the deepest path ends on, if that is certain, and how much it takes."""
        first, on_path = self.entries.first_stack, [self._frames.of(each.location) for each in reset.path]
        reached = list(map(self._frames.of, self._depths.reached_from(reset.location)))
        writes = {site for each in reached for site in each.mode_writes}
        # An AVR's stack pointer is set in halves, so only the run shows its value. That holds if it is set
        # before the first push, in the `.init` sections, which run in order of address.
        if self._image.record.options["machine"] == EM_AVR:
            pushed = startup.trace.stack if (startup := startup_of(self._image)) else None
            if (
                not pushed
                or max(writes, default=0) > pushed.spot.address
                or any(each.stacks for each in reached)
            ):
                return None, 0
            return pushed.address + pushed.size, reset.worst
        if not any(each.selects_process_stack for each in reached):
            return None if any(
                top != first for each in on_path for top in each.stacks
            ) else first, reset.worst
        # Startup code such as ChibiOS's sets PSP and then CONTROL, and nothing sets either again.
        at = next((n for n, each in enumerate(on_path) if each.process_stack), None)
        if (
            at is None
            or len(writes) != 2
            or reset.path[at].site < max(writes)
            or {*on_path[at].stacks} - {first}
        ):
            return None, 0
        # The path often ends in a switch of tasks, and what that pushes may lie on either stack.
        steps = takewhile(lambda each: not self._frames.of(each.location).stacks, reset.path[at + 1 :])
        return on_path[at].process_stack, sum(each.frame + each.recursion for each in steps)

    @cached_property
    def _regions(self) -> list[tuple[str, range]]:
        regions = self._image.record.footprint.regions
        return [(name, range(origin, origin + length)) for name, origin, length, *_ in regions if length]

    def _end_of_memory(self, top: int) -> tuple[int, str] | None:
        """The lowest address of the declared regions that lie beneath it with no gap, and its region."""
        found = None
        while lower := [(span.start, name) for name, span in self._regions if top - 1 in span]:
            top, _ = found = min(lower)
        return found

    def room(self, reset: Measured) -> Room | None:
        """None unless the path keeps to one stack, whose top is known."""
        firmware, (top, used) = self._code.firmware, self._stack_of(reset)
        if not top:
            return None
        below = [each for each in firmware.sections if each.is_writable and each.address < top]
        below = below if below and top - below[-1].end <= LARGEST_RAM else []
        array, lowest = self._code.variable_at(top - 1), below[0].address if below else top
        variables = [each for each in firmware.symbols_in(lowest, top) if each.end <= top and each != array]
        floors = [(each.end, readable(each.name), False) for each in variables[-1:]]
        reserved, holder = None, ""
        if array and below:
            reserved, holder = top - array.address, readable(array.name)
        elif (
            below and below[-1].holds(top - 1) and not (variables and below[-1].holds(variables[-1].address))
        ):
            reserved, holder = top - below[-1].address, below[-1].name
        asked = [(name, size) for name in STACK_SIZES if (size := firmware.value(name))]
        for name in STACK_LIMITS:
            if (limit := firmware.value(name)) and 0 < top - limit <= LARGEST_RAM:
                asked.append((name, top - limit))
                floors += [(limit, each.name, False) for each in below if each.end == limit]
        if end := self._end_of_memory(top):
            floors.append((*end, True))
        floor, victim, is_region = max(floors, key=lambda each: each[0], default=(top, None, False))
        return Room(
            used,
            reserved,
            holder,
            top - floor if victim else None,
            victim,
            is_region,
            next(iter(asked), None),
        )


def stack_use(image: Image, *policies: StackPolicy | None) -> StackUse | None:
    frames = frames_of(image)
    policy = reduce(StackPolicy.joined, filter(None, policies), StackPolicy())
    return StackUse(image, frames, policy) if frames else None
