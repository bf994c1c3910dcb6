"""Finding a Cortex-M's vector table by what it holds: a stack pointer, and then the addresses of code."""

from collections import Counter
from collections.abc import Iterator

from keepmark.machine.firmware import Firmware
from keepmark.machine.flow import Decoder, can_return
from keepmark.machine.trace import Vector, VectorTable

WORD = 4
ALIGNMENT = 128  # the least that VTOR allows
SYSTEM_VECTORS, MOST_VECTORS = 16, 512
# Vendors keep checksums and headers in the slots that Arm reserves.
RESERVED = (7, 8, 9, 10, 13)
ERASED = 0xFFFF_FFFF
MOST_ODD_WORDS = 8  # Among code, a longer run of words that are not vectors is taken for instructions.


def find_table(processor: Decoder) -> VectorTable | None:
    """The first that is stored. A header may name the reset handler too, so one with fault handlers wins."""
    firmware = processor.firmware
    found = [each for each in _candidates(firmware) if _is_table(firmware, *each)]
    full = [each for each in found if _has_fault_handlers(firmware, each[0])]
    # What stands first and holds handlers is the table, even if it lacks one of its first two words.
    broken = [each for each in _candidates(firmware) if each[1] and _lacks_a_word(firmware, each[0])]
    if not (chosen := full or found or broken):
        return None
    address, _ = chosen[0]
    stack = firmware.word(address)
    # The core ignores the two lowest bits, and many scripts give it the last byte of RAM.
    stack = stack if _is_code(firmware, stack) else stack & -WORD
    return VectorTable(address, stack, _vectors(processor, address))


def unloaded_table(firmware: Firmware) -> str | None:
    """An assembler allocates no room for a section of a name that it does not know, unless it is told to."""
    entry = (firmware.entry | 1).to_bytes(WORD, "little")
    fitting = (name for name, data in firmware.unloaded_sections() if data[WORD : 2 * WORD] == entry)
    return next((name for name in fitting if not name.startswith(".debug")), None)


def can_start(firmware: Firmware, table: VectorTable) -> bool:
    return table.stack % WORD == 0 and _is_code(firmware, table.vectors[0].handler)


def _candidates(firmware: Firmware) -> Iterator[tuple[int, bool]]:
    """The places where a table could start, each with whether it is the image's first byte."""
    stored = sorted((each for each in firmware.sections if each.has_contents), key=lambda each: each.stored)
    for section in stored:
        aligned = range(-(-section.address // ALIGNMENT) * ALIGNMENT, section.end, ALIGNMENT)[:256]
        symbols = firmware.symbols_in(section.address, section.end)
        named = (each.address for each in symbols if each.is_label or not each.is_function)
        for address in sorted({section.address, *aligned, *named}):
            yield address, address == stored[0].address


def _is_table(firmware: Firmware, address: int, is_first: bool) -> bool:
    """The ELF entry point is often its reset handler. If not, the table must stand where one does."""
    stack, reset = firmware.word(address), firmware.word(address + WORD)
    if not _is_code(firmware, reset) or stack % WORD:
        return False
    inside, section = firmware.symbol_at(address), firmware.section_at(address)
    if inside and not (is_first or inside.is_label) and (inside.is_function or inside.address != address):
        return False
    if reset | 1 == firmware.entry | 1:
        return True
    is_placed = section is not None and section.address == address and not section.needs_setup
    is_full = is_placed and address % ALIGNMENT == 0 and _has_fault_handlers(firmware, address)
    holder = firmware.section_at(stack - 1)
    is_stack = stack != 0 and not (holder and holder.has_contents and not holder.is_writable)
    return is_stack and reset & 1 == 1 and (is_first or is_full)


def _lacks_a_word(firmware: Firmware, address: int) -> bool:
    return _has_fault_handlers(firmware, address) or (
        firmware.word(address) == firmware.entry | 1 and _has_fault_handlers(firmware, address - WORD)
    )


def _has_fault_handlers(firmware: Firmware, address: int) -> bool:
    handlers = (firmware.word(address + WORD * each) for each in (2, 3))
    return all(each & 1 and _is_code(firmware, each) for each in handlers)


def _is_code(firmware: Firmware, pointer: int) -> bool:
    section = firmware.section_at(pointer & ~1)
    return bool(pointer > 1 and section and section.is_code)


def _slots(firmware: Firmware, address: int) -> Iterator[int]:
    """The words after the stack pointer. A table may be made of several arrays, labels and sections.

    It may end at a label, at a section's end or at a word that is no vector. What follows such a place is a
    part of it only as far as the last handler.
    """
    doubtful: list[int] = []
    odd_words = 0
    for number in range(1, MOST_VECTORS):
        slot = address + WORD * number
        word, symbol, section = firmware.word(slot), firmware.symbol_at(slot), firmware.section_at(slot)
        if not section or not section.has_contents or slot + WORD > section.end:
            return
        if section.lists_constructors or section.name in (".fini_array", ".ctors", ".dtors", ".got"):
            return
        new = symbol if symbol and symbol.address == slot else None
        if new and not (new.is_label if new.is_function else _holds_handlers(firmware, slot, new.end)):
            return
        # An array in another section may be a table of commands, with their names among its handlers.
        if new and not new.is_function and not section.holds(address):
            words = map(firmware.word, range(slot, new.end, WORD)[:MOST_VECTORS])
            if any(firmware.section_at(each) and not _is_handler(firmware, each) for each in words if each):
                return
        is_inside = symbol is not None and not symbol.is_function
        is_vector = is_inside or number in (1, *RESERVED) or word == 0 or _is_code(firmware, word)
        odd_words += not is_vector and word != ERASED and section.is_code
        if odd_words > MOST_ODD_WORDS:
            return
        is_sure = is_vector and not (doubtful or slot == section.address or (new and new.is_function))
        doubtful.append(word if is_sure or _is_code(firmware, word) else 0)
        if is_sure or _is_handler(firmware, word):
            yield from doubtful
            doubtful, odd_words = [], 0


def _is_handler(firmware: Firmware, pointer: int) -> bool:
    """The table of a `switch` points amid a function."""
    holder = firmware.symbol_at(pointer & ~1)
    is_start = not holder or holder.is_label or (holder.is_function and holder.address == pointer & ~1)
    return bool(pointer & 1) and _is_code(firmware, pointer) and is_start


def _vectors(processor: Decoder, address: int) -> list[Vector]:
    firmware = processor.firmware
    handlers = list(_slots(firmware, address))
    counts = Counter(each & ~1 for each in handlers if each)
    shared = {each for each, count in counts.most_common(1) if count > 1}
    shared |= firmware.weak_addresses.intersection(counts)
    defaults = {each for each in shared if _is_code(firmware, each) and not can_return(processor, each, True)}
    return [
        Vector(number, each, number > 1 and each & ~1 in defaults)
        for number, each in enumerate(handlers, 1)
        if number not in RESERVED or (each & 1 and _is_code(firmware, each))
    ]


def _holds_handlers(firmware: Firmware, start: int, end: int) -> bool:
    """Unused slots are often null, so only the others are judged."""
    slots = range(start, end, WORD)[:MOST_VECTORS]
    words = list(filter(None, map(firmware.word, slots)))
    return 2 * sum(each & 1 and _is_code(firmware, each) for each in words) >= len(words)
