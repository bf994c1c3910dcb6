"""The shape of a function, found before it is run: where its paths meet, and which flags are needed where."""

from collections import defaultdict
from itertools import count

from keepmark.stack.code import Code
from keepmark.stack.decoding import JUMP, NO_FLAGS, RETURN, Flags


class Outline:
    def __init__(self, code: Code) -> None:
        self._code = code
        self.scanned: set[int] = set()
        self.joins: set[int] = set()  # A block ends at these, even the first time that it runs.
        self.order: dict[int, int] = {}  # reverse postorder, in which only a loop leads backwards
        self.live: dict[int, Flags] = {}  # those that may be read from there on, before they are set again

    def scan(self, start: int) -> None:
        """Add the code that direct branches lead to from a location, within the function that holds it."""
        code, scanned, joins, live = self._code, self.scanned, self.joins, self.live
        joins.add(start)
        if start in scanned:
            return
        extent, pools, mode = code.extent(start), code.firmware.pools, start & 1
        sources: defaultdict[int, list[int]] = defaultdict(list)
        needs: list[tuple[int, Flags]] = []
        pending, finished = [start], []
        while pending:
            location = pending.pop()
            if location < 0:  # All that follows it has been scanned.
                finished.append(~location)
            elif location in scanned:
                needs += [(location, live[location])] if location in live else ()
            elif location - mode not in extent or location - mode in pools:
                needs.append((location, code.processor.flags))
            elif instruction := code.decode(location):
                scanned.add(location)
                pending.append(~location)
                following = location + instruction.size
                if instruction.reads:
                    needs.append((location, instruction.reads))
                for do, _, target, _, _ in () if instruction.is_plain else instruction.ops:
                    if do is JUMP and isinstance(target, int):
                        if target | mode != following or instruction.goes_on:
                            joins.add(target | mode)
                        sources[target | mode].append(location)
                        pending.append(target | mode)
                    elif do is JUMP or do is RETURN:  # A helper may answer in the flags.
                        needs.append((location, code.processor.flags))
                if instruction.goes_on:
                    sources[following].append(location)
                    pending.append(following)
        self.order.update(zip(reversed(finished), count(len(self.order))))
        self._spread(needs, sources)

    def _spread(self, needs: list[tuple[int, Flags]], sources: dict[int, list[int]]) -> None:
        """A flag is live from where it is read, back to where it is set."""
        code, live = self._code, self.live
        while needs:
            location, flags = needs.pop()
            live[location] = live.get(location, NO_FLAGS) | flags
            for each in sources.get(location, ()):
                instruction = code.decode(each)
                if instruction and (more := flags - instruction.sets - live.get(each, NO_FLAGS)):
                    needs.append((each, more))
