"""Most instructions stand many times in an image, and SLEIGH is slow, so each is lifted only a few times."""

from keepmark.machine.arm import AArch64, Arm
from keepmark.machine.avr import Avr
from keepmark.machine.cortex_m import CortexM
from keepmark.machine.instructions import Do, Instruction
from keepmark.machine.processor import Processor


class Repeats:
    """Bytes that meant the same at two addresses far enough apart do not depend on their address."""

    def __init__(self, processor: Processor) -> None:
        self._processor, self._read = processor, processor.firmware.read
        self._far = 4096 if isinstance(processor, AArch64) else 4  # ADRP sees only its page.
        self._first: dict[tuple[bytes, int], Instruction] = {}
        self._movable: dict[tuple[bytes, int], Instruction] = {}
        self._conditional: set[int] = set()  # Thumb's IT changes the meaning of the next few.

    def decode(self, location: int) -> Instruction | None:
        processor, address, mode = self._processor, location & ~1, location & 1
        code = self._read(address, 4)
        is_thumb = isinstance(processor, CortexM) or (mode and isinstance(processor, Arm))
        is_it = is_thumb and code[1:2] == b"\xbf" and code[0] & 15
        if is_it:
            self._conditional.update(range(address + 2, address + 18, 2))
        if is_it or address in self._conditional or isinstance(processor, Avr):  # AVR skips by context too.
            return processor.decode(address, bool(mode))
        if known := self._movable.get((code[:2], mode)) or self._movable.get((code, mode)):
            return Instruction(address, *known[1:])
        found = processor.decode(address, bool(mode))
        if found and not found.does(Do.CALL):
            first = self._first.setdefault(key := (code[: found.size], mode), found)
            if abs(first.address - address) >= self._far and first.ops == found.ops:
                self._movable[key] = found
        return found
