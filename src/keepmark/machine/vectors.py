"""Finding a Cortex-M's vector table by what it holds: a stack pointer, and then the addresses of code."""

from collections import Counter

from keepmark.machine.firmware import Firmware
from keepmark.machine.flow import Decoder, can_return
from keepmark.machine.trace import Vector, VectorTable

WORD = 4
ALIGNMENT = 128  # the least that VTOR allows
SYSTEM_VECTORS, MOST_VECTORS = 16, 512
# Vendors keep checksums and headers in the slots that Arm reserves.
RESERVED = (7, 8, 9, 10, 13)


def find_table(processor: Decoder) -> VectorTable | None:
    """The first that is stored. The ELF entry point is often its reset handler, but need not be."""
    firmware = processor.firmware
    stored = sorted((each for each in firmware.sections if each.has_contents), key=lambda each: each.stored)
    for section in stored:
        starts = {
            section.address,
            *range(-(-section.address // ALIGNMENT) * ALIGNMENT, section.end, ALIGNMENT)[:256],
        }
        starts.update(
            each.address for each in firmware.symbols_in(section.address, section.end) if not each.is_function
        )
        for address in sorted(starts):
            if _is_table(firmware, address, address == stored[0].address):
                return VectorTable(address, firmware.word(address), _vectors(processor, address))
    return None


def _is_table(firmware: Firmware, address: int, is_first: bool) -> bool:
    stack, reset, *faults = (firmware.word(address + WORD * each) for each in range(4))
    if not _is_code(firmware, reset) or (stack & 1 and _is_code(firmware, stack)):
        return False
    inside = firmware.symbol_at(address)
    if inside and inside.address != address and not inside.is_function:
        return False
    if reset | 1 == firmware.entry | 1:
        return is_first or not (
            inside and inside.is_function and not inside.is_label and inside.address != address
        )
    is_stack = stack != 0 and stack % WORD == 0
    return (
        is_stack
        and reset & 1 == 1
        and (
            is_first
            or (address % ALIGNMENT == 0 and all(each & 1 and _is_code(firmware, each) for each in faults))
        )
    )


def _is_code(firmware: Firmware, pointer: int) -> bool:
    section = firmware.section_at(pointer & ~1)
    return bool(pointer > 1 and section and section.is_code)


def _vectors(processor: Decoder, address: int) -> list[Vector]:
    """A table may be made of several arrays, so it goes on for as long as it holds only handlers."""
    firmware, handlers = processor.firmware, []
    section = firmware.section_at(address)
    assert section
    for number in range(1, min((section.end - address) // WORD, MOST_VECTORS)):
        slot = address + WORD * number
        handler, symbol = firmware.word(slot), firmware.symbol_at(slot)
        is_new = symbol is not None and symbol.address == slot
        if is_new and symbol and (symbol.is_function or not _holds_handlers(firmware, slot, symbol.end)):
            break
        is_inside = symbol is not None and not symbol.is_function
        if not (is_inside or number in RESERVED or handler == 0 or _is_code(firmware, handler)):
            break
        handlers.append(handler)
    counts = Counter(each & ~1 for each in handlers)
    shared = {each for each, count in counts.items() if count > 1 or each in firmware.weak_addresses}
    defaults = {each for each in shared if _is_code(firmware, each) and not can_return(processor, each, True)}
    return [
        Vector(number, each, number > 1 and each & ~1 in defaults)
        for number, each in enumerate(handlers, 1)
        if number not in RESERVED or (each & 1 and _is_code(firmware, each))
    ]


def _holds_handlers(firmware: Firmware, start: int, end: int) -> bool:
    words = [firmware.word(each) for each in range(start, min(end, start + 16 * WORD), WORD)]
    return 2 * sum(each & 1 and _is_code(firmware, each) for each in words) >= len(words)
