"""Code in a function that no branch of it leads to, and that may run all the same.

The unwinder enters a landing pad, and a jump through a table that could not be read enters a case. Such code
matters only if it may lead to a call.
"""

from collections.abc import Iterator, Set

from keepmark.machine.lifting import SCRATCH
from keepmark.stack.code import Code
from keepmark.stack.decoding import CALL, JUMP, Decoded

# Every landing pad comes to one of these. Sources: the Itanium C++ ABI on exceptions, and Arm's EHABI, 8.4.
PAD_ENDS = (
    "_Unwind_Resume",
    "__cxa_begin_catch",
    "__cxa_end_cleanup",
    "__cxa_call_",
    "__clang_call_terminate",
)


def strays(code: Code, start: int, walked: Set[int], scanned: Set[int] | None) -> Iterator[int]:
    """Where each stretch starts. It must be walked before the next is asked for.

    `scanned` also has what a call that never returns has cut off. That is dead, unless it is a pad. It is
    None where a jump may lead anywhere.
    """
    function, home = code.starts.get(start), code.extent(start)
    if not function or not function.size or home.start != start & ~1:
        return
    rest = list(_unwalked(code, start, home, walked))
    if any(op.do in (CALL, JUMP) for _, each in rest for op in each.ops):
        rest = rest[: _own_count(code, rest)]
    while rest := [each for each in rest if each[0] not in walked]:
        runs = _runs(code, rest, walked)
        calls = {first: list(_destinations(run, home)) for first, run in runs.items()}
        names = (code.name_at(each) for found in calls.values() for each in found if each is not None)
        if scanned is None:
            found = (first for first, run in runs.items() if _acts(run))
        elif any(each.startswith(PAD_ENDS) or ".cold" in each for each in names):
            found = (first for first in runs if calls[first])
        elif any(calls.values()):
            # Where `__builtin_longjmp` lands, it sets a result that leads to a call that seemed dead.
            found = (first for first, run in _runs(code, rest, scanned).items() if _acts(run))
        else:
            return
        if (stray := next(found, None)) is None:
            return
        yield stray


def _own_count(code: Code, rest: list[tuple[int, Decoded]]) -> int:
    """How many come before the code that the next function keeps ahead of its entry.

    avr-libc puts rare cases there, and counts them in a size that it gives from the entry. So its symbols
    reach into what follows.
    """
    first = 0
    for index, (location, _) in enumerate(rest):
        if location in code.starts:
            break
        if index and location != rest[index - 1][0] + rest[index - 1][1].size:
            first = index
    if not rest or not (following := code.start_after(rest[first][0])) or ".cold" in following.name:
        return len(rest)
    ahead, body = range(rest[first][0] & ~1, following.location & ~1), code.extent(following.location)
    ops = (op for _, each in _unwalked(code, following.location, body, frozenset()) for op in each.ops)
    is_theirs = any(op.do is JUMP and isinstance(op.a, int) and op.a in ahead for op in ops)
    return first if is_theirs else len(rest)


def _acts(run: list[Decoded]) -> bool:
    """Whether it is more than padding, which may move a register to itself."""
    return any(op.out != op.a and not op.out.startswith(SCRATCH) for each in run for op in each.ops)


def _unwalked(code: Code, start: int, home: range, walked: Set[int]) -> Iterator[tuple[int, Decoded]]:
    location, pools = start, code.firmware.pools
    while (address := location & ~1) < home.stop:
        if address in pools:
            location = code.after_pool(address) | start & 1
        elif instruction := code.decode(location):
            if location not in walked:
                yield location, instruction
            location += instruction.size
        else:
            location += 2


def _runs(code: Code, rest: list[tuple[int, Decoded]], known: Set[int]) -> dict[int, list[Decoded]]:
    """The stretches of instructions that are not among the known ones, by where each starts."""
    runs: dict[int, list[Decoded]] = {}
    first = end = -1
    for location, instruction in rest:
        if location in known:
            continue
        if location in code.starts:  # In assembly, one symbol may span others.
            break
        first, end = first if location == end else location, location + instruction.size
        runs.setdefault(first, []).append(instruction)
    return runs


def _destinations(run: list[Decoded], home: range) -> Iterator[int | None]:
    """Where it leaves the function other than by returning; None for a call through a register."""
    for op in (op for each in run if not each.is_plain for op in each.ops):
        if op.do is CALL or (op.do is JUMP and isinstance(op.a, int) and op.a not in home):
            yield op.a if isinstance(op.a, int) else None
