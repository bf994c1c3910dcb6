"""Choosing one way from reset, through branches that depend on what only the chip knows.

A path is followed until it ends or finds nothing new. The search then backs up to an unknown branch and goes
the other way, which leads out of an error handler's loop. It takes the latest branch and the earliest by
turns, since an early one may choose between a cold and a warm start. The best path is the one that sets up
the most sections, and then the one that runs the most code.
"""

from typing import NamedTuple

from keepmark.machine.interpreter import Fork, Machine, Path, PathEndError, spot
from keepmark.machine.loops import skip_ahead
from keepmark.machine.memory import FOLLOWED, MemoryLimitError
from keepmark.machine.trace import MOST_STEPS, Ending, Spot

# These count instructions.
PATIENCE = 8_000  # without anything new, on a path that has found much
FIRST_PATIENCE = 60_000  # the same, on the first path while nothing is set up, as during a checksum of flash
GLANCE = 600  # the same, on one that has not
MUCH = 60
SEARCH = 12_000  # on other paths, since the best one was last bettered by much
FORK_COST = 20
LONGEST_WAIT = 200
HOT = 6  # turns of a loop before it is worth a closer look


class Outcome(NamedTuple):
    path: Path
    ending: Ending
    seen: set[int]  # the instructions that ran on any path
    untried: list[Spot]  # the forks that were not taken


class Search:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._steps = machine, 0
        self._seen: set[int] = set()
        self._best_sections = 0
        self._waits: dict[int, int] = {}  # the turns to let pass at each loop that could not be skipped

    def run(self) -> Outcome:
        machine = self._machine
        ending, best = self._follow(None), machine.path
        bettered, takes_latest = self._steps, True
        while machine.forks and self._steps < min(bettered + SEARCH, MOST_STEPS):
            self._best_sections = sections_set_up(best)
            fork = machine.forks.pop(-1 if takes_latest else 0)
            found, path, takes_latest = self._follow(fork), machine.path, not takes_latest
            if (sections_set_up(path), len(path.ran)) > (self._best_sections, len(best.ran)):
                if sections_set_up(path) > self._best_sections or len(path.ran) > len(best.ran) + MUCH:
                    bettered = self._steps
                ending, best = found, path
        untried = [spot(each.path.steps, each.path.pc, each.path.frame) for each in machine.forks]
        return Outcome(best, ending, self._seen, untried)

    def _follow(self, fork: Fork | None) -> Ending:
        machine = self._machine
        start = fork.path.steps if fork else 0
        try:
            if fork:
                machine.resume(fork)
            return self._go_on(fork is None, start + MOST_STEPS - self._steps)
        except PathEndError as end:
            return end.ending
        except MemoryLimitError:
            return Ending.MEMORY
        finally:
            self._seen.update(machine.path.ran)
            self._steps += machine.path.steps - start + FORK_COST

    def _go_on(self, is_first: bool, last_step: int) -> Ending:
        machine, path, firmware = self._machine, self._machine.path, self._machine.firmware
        seen, turns = self._seen, dict[int, int]()
        discoveries, progress, first_writes = MUCH * is_first, path.steps, machine.first_writes
        has_work = not firmware.is_loaded and any(each.needs_setup for each in firmware.sections)
        ran, patience = len(path.ran), FIRST_PATIENCE if is_first and has_work else PATIENCE
        while path.steps < last_step:
            pc = path.pc
            if pc not in seen:
                seen.add(pc)
                discoveries, progress = discoveries + 1, path.steps
            elif path.steps - progress > GLANCE:
                if machine.first_writes != first_writes:
                    first_writes, progress = machine.first_writes, path.steps
                elif len(path.ran) > ran and sections_set_up(path) > self._best_sections:
                    # This path will be the best, so it must go through what the others have seen too.
                    ran, discoveries, progress = len(path.ran), MUCH, path.steps
                elif discoveries < MUCH or path.steps - progress > (PATIENCE if path.set_up else patience):
                    return Ending.IDLE
            machine.step()
            if path.pc <= pc and not machine.instruction.is_call_or_return:
                self._turn(path.pc, turns)
        return Ending.STEPS

    def _turn(self, head: int, turns: dict[int, int]) -> None:
        turns[head] = turns.get(head, 0) + 1
        if turns[head] >= (wait := self._waits.get(head, HOT)):
            turns[head] = 0
            self._waits[head] = HOT if skip_ahead(self._machine) else min(2 * wait, LONGEST_WAIT)


def sections_set_up(path: Path) -> int:
    return sum(2 * count > min(section.size, FOLLOWED) for section, count in path.set_up.items())
