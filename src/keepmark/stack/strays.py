"""Code in a function that no branch of it leads to, and that may run all the same.

The unwinder enters a landing pad, and a jump through a table that could not be read enters a case. Such code
matters only if it calls something.
"""

from collections.abc import Iterator, Set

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


def first_stray(code: Code, start: int, walked: Set[int], scanned: Set[int]) -> int | None:
    """`scanned` also has what a call that never returns has cut off. That is dead, unless it is a pad."""
    function, home = code.starts.get(start), code.extent(start)
    if not function or not function.size or home.start != start & ~1:
        return None
    runs = {first: list(_destinations(run, home)) for first, run in _runs(code, start, home, walked).items()}
    names = [code.name_at(each) for found in runs.values() for each in found if each is not None]
    if any(each.startswith(PAD_ENDS) or ".cold" in each for each in names):
        return next(first for first, found in runs.items() if found)
    unscanned = _runs(code, start, home, scanned | walked) if any(runs.values()) else {}
    return next((first for first, run in unscanned.items() if list(_destinations(run, home))), None)


def _runs(code: Code, start: int, home: range, known: Set[int]) -> dict[int, list[Decoded]]:
    """The stretches of instructions that are not among the known ones, by where each starts."""
    runs: dict[int, list[Decoded]] = {}
    location, first = start, None
    while (address := location & ~1) < home.stop:
        if address in code.firmware.pools:
            location, first = code.after_pool(address) | start & 1, None
        elif location not in known and location in code.starts:  # In assembly, one symbol may span others.
            break
        elif not (instruction := code.decode(location)):
            location, first = location + 2, None
        else:
            first = None if location in known else first or location
            if first:
                runs.setdefault(first, []).append(instruction)
            location += instruction.size
    return runs


def _destinations(run: list[Decoded], home: range) -> Iterator[int | None]:
    """Where it leaves the function other than by returning; None for a call through a register."""
    for op in (op for each in run if not each.is_plain for op in each.ops):
        if op.do is CALL or (op.do is JUMP and isinstance(op.a, int) and op.a not in home):
            yield op.a if isinstance(op.a, int) else None
