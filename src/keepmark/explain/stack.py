"""Stack depths in words: each row with its path, and what to declare where it has no bound."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, zip_longest
from typing import NamedTuple

from keepmark.demangle import without_suffix
from keepmark.errors import KeepmarkError
from keepmark.model.findings import Place, Stop
from keepmark.model.stack import StackChange, StackPolicy, StackRow, Stacks, StackStep, Total, Unbounded, Why
from keepmark.objects.traits import Trait
from keepmark.query.image import Image
from keepmark.query.stack import HANDLER, TASK, Measured, Room, StackUse, frames_of, is_firmware, stack_use
from keepmark.stack.frames import Gap

# The bytes of code that are measured when neither an option nor a table `stack` asks for it
MOST_FOR_A_DIFF, MOST_FOR_A_REPORT = 16 << 10, 128 << 10
NEEDS = (
    "that needs the file of a static, little-endian ELF image for Arm, AArch64, RISC-V or AVR (but not its "
    "reduced core, as in ATtiny10), with symbols, that no hosted C library starts"
)
# What a function does, and what to do about it. `KEY` stands for its name as a key of TOML.
WORDS = {
    Why.RECURSION: (
        "makes a call that leads back to itself",
        "Declare how many of its calls can be under way at once: `stack.recursion.KEY = N`.",
    ),
    Why.DYNAMIC: (
        "moves the stack pointer by an amount that is not constant, as `alloca` does",
        "Declare the most that it takes for itself: `stack.frame.KEY = BYTES`.",
    ),
    Why.CALL: (
        "calls through a pointer whose targets the image does not show",
        'Declare all that it can call: `stack.calls.KEY = ["NAME", ...]`.',
    ),
    Why.TABLE: (
        "calls through a table with no check of the index, so it may mean another table, which has no bound",
        "Declare all that it can call besides the table that it seems to read: `stack.calls.KEY = []`.",
    ),
    Why.VIRTUAL: (
        "makes a virtual call, or one of that form, which a table in ROM could lead out of the image",
        "If all such calls stay in the image, declare `stack.self_contained = true`. For any that does not, "
        "declare `stack.calls` and `stack.frame` first.",
    ),
    Why.JUMP: (
        "jumps to an address that is not known, with its frame still on the stack",
        'Declare all that it can reach outside itself: `stack.calls.KEY = ["NAME", ...]`, or `[]` for none.',
    ),
    Why.OUTSIDE: (
        "calls code outside the image, such as a routine in ROM",
        "Declare the most that it takes together with that code: `stack.frame.KEY = BYTES`.",
    ),
    Why.INSTRUCTION: (
        "has an instruction that keepmark does not know, starting with the bytes BYTES",
        "Compile its file without that extension of the instruction set.",
    ),
    Why.TANGLED: ("has loops that keepmark could not follow to the end", "Split the function."),
    Why.ENTRY: (
        "starts a task whose entry the image does not show",
        'List the entries of all such tasks: `stack.tasks = ["NAME", ...]`.',
    ),
    Why.VECTORS: (
        "may change VTOR or a vector, and so install handlers that the image does not show",
        'List all that are installed while it runs: `stack.handlers = ["NAME", ...]`.',
    ),
    Why.CONTEXT: (
        "is a task, and the image does not show what an interrupt puts on its stack",
        "Declare the most that interrupts and the kernel put there: `stack.context = BYTES`.",
    ),
}
UNNAMED = {HANDLER: "(handlers that {} installs)", TASK: "(a task that {} starts)"}
TOO_LARGE = (
    "Stack depths were not {}: there is over {} KiB of code. Use {}, or a table `stack` in the policy."
)


class ResetInRoom(NamedTuple):
    row: StackRow
    room: Room


class Share(NamedTuple):
    name: str
    size: int


class Compared(NamedTuple):
    file: str  # what tells it from its namesakes
    row: StackRow
    shares: list[Share]


def _not_measured(image: Image) -> KeepmarkError:
    return KeepmarkError(f"{image.record.image_path}: its stack cannot be measured; {NEEDS}")


def stacks_of(image: Image, names: Sequence[str], *policies: StackPolicy | None) -> Stacks:
    if not (use := stack_use(image, *policies)):
        raise _not_measured(image)
    return use.remembered(Stacks, ("rows", *names), partial(_stacks, use, names))


def _stacks(use: StackUse, names: Sequence[str]) -> Stacks:
    if names:
        locations = dict.fromkeys(location for each in names for location in use.required(each))
        deepest = {each.location: each for each in use.deepest_clones(map(use.measure, locations))}
        return Stacks(rows_of(use, [deepest[each] for each in locations if each in deepest]), None, None)
    rows = rows_of(use, use.roots)
    is_bounded = all(row.bounded for row in rows if row.kind != TASK)
    rows += rows_of(use, use.possible_tasks)
    if not (use.entries.knows_handlers or use.policy.handlers):
        return Stacks(rows, None, None)
    reset, handlers = use.roots[0], list(map(use.measure, use.handlers))
    depths = [each.worst for each in handlers]
    # Non-secure code may call an entry function, and do so again from each handler of its own.
    entry = max((use.measure(each).worst for each in use.entries.secure), default=0)
    depths += [use.entries.contexts[0] + entry] * bool(use.entries.secure)
    one = Total(reset.worst + entry + max(depths, default=0), is_bounded)
    return Stacks(rows, one, Total(reset.worst + entry + sum(depths), is_bounded and not use.entries.secure))


def reset_in_room(use: StackUse) -> ResetInRoom | None:
    """The reset path and the room for its stack, if it has a bound and may not fit."""

    def answer() -> ResetInRoom | None:
        if not (reset := use.bounded_reset()) or not (room := use.room(reset)):
            return None
        limits = (room.reserved, room.free, room.least[1] if room.least else None)
        is_short = any(each is not None and room.used > each for each in limits)
        return ResetInRoom(rows_of(use, [reset])[0], room) if is_short else None

    return use.remembered(ResetInRoom | None, ("room",), answer)


def stacks_if_quick(image: Image, policies: Sequence[StackPolicy]) -> Stacks | str | None:
    """For the report, which every image has. A sentence says why a firmware was not measured."""
    if not is_firmware(image):
        return None
    if policies or _code_size(image) <= MOST_FOR_A_REPORT:
        return stacks_of(image, (), *policies) if frames_of(image) else None
    return TOO_LARGE.format("measured", MOST_FOR_A_REPORT >> 10, "`keepmark stack`")


def _code_size(image: Image) -> int:
    return sum(each.size for each in image.record.footprint.outputs if each.traits & Trait.CODE)


def stack_changes(
    old: Image, new: Image, policies: Sequence[StackPolicy], is_asked: bool
) -> list[StackChange] | str | None:
    """Of the rows, and of the functions that have budgets. A sentence says why they were not compared."""
    if not (is_asked or policies or max(map(_code_size, (old, new))) <= MOST_FOR_A_DIFF):
        return (
            TOO_LARGE.format("compared", MOST_FOR_A_DIFF >> 10, "`--stack`")
            if is_firmware(old) and is_firmware(new)
            else None
        )
    sides = []
    for image in old, new:
        if not (use := stack_use(image, *policies)):
            if is_asked:
                raise _not_measured(image)
            return None
        use.is_earlier = image is old
        named: defaultdict[str, dict[str, Compared]] = defaultdict(dict)
        for each in use.remembered(list[Compared], ("diff",), partial(_compared, use)):
            named[without_suffix(each.row.name)][each.file] = each
        sides.append(named)
    before, after = sides
    changes = (_change(name, *pair) for name in after | before for pair in _pairs(before[name], after[name]))
    return sorted((each for each in changes if each.old != each.new), key=lambda each: -abs(each.delta))


def _pairs(
    old: Mapping[str, Compared], new: Mapping[str, Compared]
) -> Iterator[tuple[Compared | None, Compared | None]]:
    """Namesakes go by their files, and those whose files have changed by their order."""
    yield from ((row, new[file]) for file, row in old.items() if file in new)
    gone, come = ([row for file, row in a.items() if file not in b] for a, b in ((old, new), (new, old)))
    yield from zip_longest(gone, come)


def _compared(use: StackUse) -> list[Compared]:
    budgeted = map(use.measure, use.budgeted)
    measured = sorted(use.deepest_clones([*use.roots, *budgeted]), key=lambda each: each.location)
    rows = zip(measured, rows_of(use, measured, has_lines=False), strict=True)
    return [
        Compared(" ".join(use.definition_of(each.location)), row, list(map(Share._make, use.shares(each))))
        for each, row in rows
    ]


def _change(name: str, old: Compared | None, new: Compared | None) -> StackChange:
    growth: Counter[str] = Counter()
    if old and new:
        for side, sign in zip(sorted((old, new), key=lambda each: each.row.worst), (-1, 1), strict=True):
            for share in side.shares:
                growth[share.name] += sign * share.size
    function = next((each for each, size in growth.most_common(1) if size > 0), None)
    before, after = (Total(each.row.worst, each.row.bounded) if each else None for each in (old, new))
    return StackChange(name, before, after, function)


def rows_of(use: StackUse, measured: Sequence[Measured], *, has_lines: bool = True) -> list[StackRow]:
    sites = [each.site for row in measured for each in row.path]
    sites += [each.site for row in measured for each in row.gaps]
    places: dict[int, Place] = use.places(sites) if has_lines else dict.fromkeys(sites, (None, None))
    return [
        StackRow(
            use.name_at(row.location) if row.path else UNNAMED[row.kind].format(use.name_at(row.location)),
            row.kind,
            row.frame,
            row.worst,
            not row.gaps,
            row.context,
            [
                StackStep(use.name_at(each.location), each.frame, *places[each.site], each.recursion)
                for each in row.path
            ],
            [_unbounded(use, each, places) for each in row.gaps],
        )
        for row in measured
    ]


def _unbounded(use: StackUse, gap: Gap, places: Mapping[int, Place]) -> Unbounded:
    name, (does, fix) = use.holder_of(gap.site), WORDS[gap.why]
    does = does.replace("BYTES", use.bytes_at(gap.site).hex(" "))
    key = name if name.isascii() and name.isidentifier() else json.dumps(name, ensure_ascii=False)
    return Unbounded(
        gap.why.value, name, gap.site & ~1, *places[gap.site], f"`{name}` {does}", fix.replace("KEY", key)
    )


def chain_of(row: StackRow) -> tuple[Stop, ...]:
    """The deepest path as a finding shows it, where each function has the place that it is called from."""
    places = [(None, None), *((each.file, each.line) for each in row.path)]
    stops = (Stop(each.name, *place) for each, place in zip(row.path, places, strict=False))
    # A part that the compiler has split off has the name of its function.
    return tuple(next(same) for _, same in groupby(stops, key=lambda each: without_suffix(each[0])))
