"""Choosing the processor for an image."""

from keepmark.machine.arm import AArch64, Arm
from keepmark.machine.avr import Avr
from keepmark.machine.cortex_m import CortexM
from keepmark.machine.firmware import Firmware
from keepmark.machine.processor import Processor
from keepmark.machine.riscv import RiscV
from keepmark.machine.vectors import can_start
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.attributes import CPU, read_attributes


def processor_for(firmware: Firmware) -> Processor | None:
    """None for an architecture that is not run."""
    _, order, machine = firmware.header.target
    if order != "<" or not firmware.boot:
        return None
    if machine == elf.EM_ARM:
        cpu = read_attributes(firmware.contents).get(CPU, "")
        if not cpu:  # A script may discard the attributes, and then only a vector table shows the profile.
            found = CortexM(firmware, cpu)
            if found.table and can_start(firmware, found.table) and found.table.vectors[0].handler & 1:
                return found
        # Attributes name Armv8.1-M only by its number.
        return CortexM(firmware, cpu) if "-M" in cpu or cpu.endswith(" 21") else Arm(firmware)
    if machine == elf.EM_AVR:
        return None if firmware.header.flags & 0x7F == Avr.REDUCED else Avr(firmware)
    if machine == elf.EM_AARCH64:
        return AArch64(firmware)
    return RiscV(firmware) if machine == elf.EM_RISCV else None
