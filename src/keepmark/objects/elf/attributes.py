"""The ABI and the CPU that an ELF object says it was built for. Each psABI defines its own flags and tags."""

import re
from collections.abc import Iterator

from keepmark.objects.contents import Contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import read_header
from keepmark.objects.intermediate import named_sections

ABI, CPU, FPU = "ABI", "CPU", "FPU"

TAG_CPU_ARCH, TAG_CPU_ARCH_PROFILE, TAG_FP_ARCH, TAG_ABI_VFP_ARGS, TAG_COMPATIBILITY = 6, 7, 10, 28, 32
TAG_MVE_ARCH = 48
ARM_ARCHITECTURES = (
    "v3 v4 v4T v5T v5TE v5TEJ v6 v6KZ v6T2 v6K v7 v6-M v6-M v7E-M v8-A v8-R v8-M.base v8-M.main"
)
ARM_FILE_TAGS = re.compile(rb"A.{4}aeabi\x00\x01(.{4})", re.DOTALL)
MIPS_ABI2, MIPS_NAN2008, MIPS_SOFT_FLOAT, MIPS_FP_ABI_BYTE = 0x20, 0x400, b"\3", slice(7, 8)


def read_attributes(contents: Contents) -> dict[str, str]:
    header = read_header(contents)
    (bits, order, machine), flags = header.target, header.flags
    model = "lp64" if bits == 64 else "ilp32"
    if machine == elf.EM_LOONGARCH:
        return {ABI: model + {1: "s", 2: "f", 3: "d"}.get(flags & 7, "")}
    if machine == elf.EM_RISCV:
        letters = "".join(each for each in riscv_extensions(contents) if not each.startswith(("z", "s", "x")))
        return {ABI: model + ("e" if flags & 8 else ("", "f", "d", "q")[flags >> 1 & 3]), CPU: letters}
    if machine == elf.EM_PPC64:
        return {ABI: "elfv2" if flags & 3 == 2 or order == "<" else "elfv1"}
    if machine == elf.EM_MIPS:
        is_soft = _section(contents, b".MIPS.abiflags")[MIPS_FP_ABI_BYTE] == MIPS_SOFT_FLOAT
        base = "n64" if bits == 64 else "n32" if flags & MIPS_ABI2 else "o32"
        return {ABI: base + " soft-float" * is_soft + " nan2008" * bool(flags & MIPS_NAN2008)}
    if machine == elf.EM_ARM and (tags := dict(_arm_tags(_section(contents, b".ARM.attributes"), order))):
        number, names = tags.get(TAG_CPU_ARCH, 0), ARM_ARCHITECTURES.split()
        name = names[number] if number < len(names) else f"architecture {number}"
        profile = tags.get(TAG_CPU_ARCH_PROFILE) if name == "v7" else None
        return {
            ABI: "hard-float" if tags.get(TAG_ABI_VFP_ARGS) == 1 else "soft-float",
            CPU: f"Arm{name}" + (f"-{chr(profile)}" if profile else ""),
            FPU: "an FPU" if tags.get(TAG_FP_ARCH) else "no FPU",
        }
    return {}


def riscv_extensions(contents: Contents) -> list[str]:
    isa = re.search(rb"rv\d\d\w+", _section(contents, b".riscv.attributes"))
    return re.sub(r"\d+p\d+", "", isa[0].decode()).split("_") if isa else []


def may_use_fp_registers(contents: Contents) -> bool:
    """Of an Arm image. MVE uses them even with no FPU, and with no attributes nothing rules them out."""
    tags = dict(_arm_tags(_section(contents, b".ARM.attributes"), read_header(contents).target.order))
    return not tags or bool(tags.get(TAG_FP_ARCH) or tags.get(TAG_MVE_ARCH))


def _section(contents: Contents, name: bytes) -> bytes:
    return bytes(named_sections(contents, name).get(name, b""))


def _arm_tags(section: bytes, order: str) -> Iterator[tuple[int, int]]:
    """Those of the whole file that have a number as their value. All that we want are below 128."""
    if not (start := ARM_FILE_TAGS.match(section)):
        return
    size = int.from_bytes(start[1], "little" if order == "<" else "big")
    rest = section[start.end() : start.start(1) - 1 + size]
    while len(rest) > 1:
        tag = rest[0]
        if tag in (4, 5, TAG_COMPATIBILITY) or (tag > TAG_COMPATIBILITY and tag % 2):  # a string
            rest = rest[1 + (tag == TAG_COMPATIBILITY) :].partition(b"\0")[2]
        else:
            yield tag, rest[1]
            rest = re.sub(rb"\A[\x80-\xff]*.", b"", rest[1:], flags=re.DOTALL)
