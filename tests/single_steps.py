"""Random encodings, each run once by QEMU from random registers, against the operations that it lifts to.

Compilers use few of the forms of an instruction, and seldom on values at the edge of a range.
"""

import random
import re
import struct
import subprocess
from typing import NamedTuple

from emulated import TARGETS, build, emulated, machine_for
from keepmark.machine.firmware import Firmware
from keepmark.machine.instructions import Do
from keepmark.machine.processors import processor_for
from keepmark.objects.contents import open_contents


class Core(NamedTuple):
    triple: str
    options: str
    emulator: str
    context: int  # where Linux keeps the registers in a `ucontext_t`
    registers: str  # in that order
    undefined: int  # an encoding that traps
    call: str  # a function that makes the system call whose number is its last argument


ARM = " ".join(f"r{n}" for n in range(13)) + " sp lr pc flags"
ARM_CALL = "push {r7, lr}; ldr r7, [sp, #8]; svc 0; pop {r7, pc}"
RISCV = TARGETS["riscv32"].registers.replace("zero", "pc"), 0, "mv a7, a4; ecall; ret"
EXTENSIONS = "imac_zba_zbb_zbs"
CORES = {
    "arm": Core("armv8a", "-mfpu=none", "qemu-arm", 32, ARM, 0xE7F0_00F0, ARM_CALL),
    "thumb": Core("thumbv8a", "-mfpu=none", "qemu-arm", 32, ARM, 0xDE00_DE00, ARM_CALL),
    "cortex-m": Core("thumbv7em", "-mfpu=none", "qemu-arm", 32, ARM, 0xDE00_DE00, ARM_CALL),
    "aarch64": Core(
        "aarch64",
        "",
        "qemu-aarch64",
        184,
        TARGETS["aarch64"].registers + " pc flags",
        0,
        "mov x8, x4; svc 0; ret",
    ),
    "riscv32": Core("riscv32", f"-march=rv32{EXTENSIONS}", "qemu-riscv32", 160, *RISCV),
    "riscv64": Core("riscv64", f"-march=rv64{EXTENSIONS}", "qemu-riscv64", 176, *RISCV),
}
NAMES = (*CORES, "avr")
UNPREDICTABLE = "|".join(
    (
        r"(^|; )(?!(mov|add|sub|ldr|pop|ldm\w*?)(..)?(?<![bht])(\.w)? |(mov|add|sub|ldr)(lt|gt))"
        r"\S+ [^;]*(?<!\[)pc",
        r"\[pc[^]]*\][!,]",
        r"\b(?P<base>\w+),.*\[(?P=base)\b[^]]*\][!,]",  # It is written back, and is loaded or stored too.
        r"ldrd\S* (?P<twice>\w+), (?P=twice),",
        r"stl?r?ex\S* (?P<status>\w+),.*\b(?P=status)\b",
        r"^it.*; b..\.w",
        r"\bstr.*\[pc",
        r"^irg",  # It draws a tag, which is no part of the address.
        r"stlex",  # It may or may not store.
    )
)
ARM_FLAGS = {"NG": 31, "ZR": 30, "CY": 29, "OV": 28}
PAGE, REACH, SHOWN = 0x1200_0000, 0x200_0000, 160  # the code, the memory on each side, and the bytes compared
# Each trap ends one case and starts the next: its handler exchanges the registers with this program.
HARNESS = """
    typedef unsigned long word;
    long sys(word, word, word, word, word);
    #ifdef __arm__
    enum { READ = 3, WRITE = 4, EXIT = 1, ACTION = 174, STACK = 186, PROTECT = 125 };
    #else
    enum { READ = 63, WRITE = 64, EXIT = 93, ACTION = 134, STACK = 132, PROTECT = 226 };
    #endif
    __attribute__((section(".bss.window"), used)) char window[2 * REACH];
    static char stack[1 << 17];
    static struct { word registers[COUNT], code, data; unsigned char bytes[8], memory[SHOWN]; } it;
    static void copy(volatile void *to, const void *from, int n) {
        while (n--) ((volatile char *)to)[n] = ((const char *)from)[n]; }
    static void wipe(word at, int n) {
        for (; n--; at++) *(volatile char *)at = (unsigned)UNDEFINED >> at % 4 * 8; }
    static void trapped(int signal, void *info, char *context) {
        if (it.code) {
            copy(it.registers, context + CONTEXT, sizeof it.registers);
            copy(it.memory, (void *)it.data, SHOWN);
            sys(1, (word)&it, sizeof it, 0, WRITE);
            wipe(it.data, SHOWN), wipe(it.code, 8);
        }
        if (sys(0, (word)&it, sizeof it, 0, READ) != sizeof it) sys(0, 0, 0, 0, EXIT);
        copy((void *)it.data, it.memory, SHOWN), copy((void *)it.code, it.bytes, 8);
        copy(context + CONTEXT, it.registers, sizeof it.registers);
    }
    void _start(void) {
        static word action[8] = {(word)trapped, 0x08000004}, other[] = {(word)stack, 0, sizeof stack};
        sys((word)other, 0, 0, 0, STACK), sys(PAGE, 4096, 7, 0, PROTECT), wipe(PAGE, 4096);
        for (int signal = 4; signal < 12; signal++) sys(signal, (word)action, 0, 8, ACTION);
        __builtin_trap();
    }
"""


def predicted(ops, registers, read):
    """The registers, the bytes stored and the target of a jump. None stands for what is unknown."""
    registers, stored, index = dict(registers), {}, 0
    while index < len(ops):
        do, out, a, b, detail = ops[index]
        x, y = (each if isinstance(each, int) else registers.get(each) for each in (a, b))
        index += 1
        if do is Do.COMPUTE:
            is_unknown = None in (x, y) or (not y and detail.name.endswith(("DIV", "REM")))
            registers[out] = None if is_unknown else detail.run(x, y)
        elif do is Do.SPECIAL:
            registers[out] = None
        elif x is None or (y is None and do is not Do.STORE):
            return None
        elif do is Do.LOAD:
            data = [stored[at] if at in stored else read(at) for at in range(x, x + detail)]
            registers[out] = None if None in data else int.from_bytes(bytes(data), "little")
        elif do is Do.STORE:
            stored.update((x + at, y and y >> 8 * at & 255) for at in range(detail))
        elif do is Do.SKIP:
            index = detail if x else index
        elif y:
            return registers, stored, x
    return registers, stored, None


def number(draw, bits):
    edge = (1 << draw.choice((0, 5, 7, 8, 15, 16, 31, 32, bits - 1))) * draw.choice((1, -1))
    near = edge + draw.choice((-1, 0, 0, 1))
    return draw.choice((near, near, draw.getrandbits(bits), draw.randrange(70))) % (1 << bits)


def encoding(draw, name):
    """Real ones have long runs of equal bits, which an even draw seldom gives."""
    bits = draw.getrandbits
    word = draw.choice((bits(32), bits(32) & ~(bits(22) | bits(22) & bits(22)), bits(32) | 15 << bits(3) * 4))
    if name == "aarch64":  # Most of its space is for vectors.
        return struct.pack("<I", word & ~(1 << 26) if bits(3) else word)
    if name == "arm":
        return struct.pack("<I", word & 0x0FFF_FFFF | 14 << 28 if bits(1) else word)
    if name.startswith("riscv"):
        word = word & ~0xBC00_0000 | 3 if bits(1) else word
        return struct.pack("<I", word)[: 4 if word & 3 == 3 else 2]
    if bits(2):
        first = word >> 16 & 0x3FF | draw.choice((0xE800, 0xF000, 0xF400, 0xF800))
        first |= 15 * (not bits(2))  # With this in place of a register, many are another instruction.
        return struct.pack("<HH", first, word & 0xFFFF | 0xF000 * (not bits(2)))
    return struct.pack("<H", word % 0xE800)


class Case(NamedTuple):
    code: bytes
    before: dict
    after: dict
    record: bytes
    memory: list


def _case(draw, name, code, processor, layout):
    """None unless the encoding is lifted, and keeps to the window from some registers."""
    names, width = CORES[name].registers.split(), 8 * processor.firmware.word_size
    is_thumb = name in ("thumb", "cortex-m")
    start, prefix, steps = PAGE + 0x800, b"", []
    if (is_thumb and code[1] == 0xBF) or (name.startswith("riscv") and code[0] & 127 == 0x73):  # IT, or a CSR
        return None
    if is_thumb and not draw.getrandbits(2):  # SLEIGH remembers an IT by its address.
        start, prefix = start + 0x40, bytes((draw.randrange(14) << 4 | 8, 0xBF))
        steps = processor.operations(start, True, prefix)[1]
    lifted = processor.operations(start + len(prefix), is_thumb, code)
    if not lifted or lifted[0] != len(code):
        return None
    ops = steps + [op._replace(detail=op.detail + len(steps)) if op.do is Do.SKIP else op for op in lifted[1]]
    if any(op.do is Do.SPECIAL and op.detail.startswith(processor.traps) for op in ops):
        return None
    if any(op.out == "cpsr" or (op.do is Do.SKIP and op.detail <= at) for at, op in enumerate(ops)):
        return None
    used = sorted({each for op in ops for each in op[2:4] if each in names})
    end, data = start + len(prefix + code), draw.randbytes(SHOWN)
    before = {each: draw.getrandbits(width) for each in names}
    before |= {each: draw.getrandbits(1) for each in sorted(processor.flags)}
    for attempt in range(12):
        for each in used:
            is_pointer = attempt and draw.getrandbits(1)
            before[each] = PAGE + 0x10_0000 + 16 * draw.randrange(99) if is_pointer else number(draw, width)
        before["sp"] &= ~3
        before["pc"], touched = start, []
        if not (found := predicted(ops, before, lambda at, touched=touched: touched.append(at))):
            return None
        low = min((*touched, *found[1]), default=PAGE + 0x8000) - 16
        if abs(low - PAGE) < REACH - SHOWN and not -SHOWN < low - start < 8:
            break
    else:
        return None
    if not (found := predicted(ops, before, dict(enumerate(data, low)).get)):
        return None
    after, stored, target = found
    after["pc"] = end if target is None else target & ~1
    # Code elsewhere in the page must trap at once, and the harness lies below the window.
    is_near = start <= after["pc"] < end or 0 <= after["pc"] - low + 4 < SHOWN + 4 or "TB" in after
    if after["pc"] != end and (
        abs(after["pc"] - PAGE) > REACH or (is_near and after["pc"] >> 12 == PAGE >> 12)
    ):
        return None
    mode = (0x10 | is_thumb << 5) * (width == 32)
    before["flags"] = mode | sum(before.get(flag, 0) << at for flag, at in ARM_FLAGS.items())
    filling = struct.pack("<I", CORES[name].undefined) * 3
    text = prefix + code + filling[len(prefix + code) : 8]
    record = layout.pack(*(before[each] for each in names), start, low, text, data)
    memory = [stored.get(at, each) for at, each in enumerate(data, low)]
    return Case(prefix + code, before, after, record, memory)


def _llvm_mc(name, codes):
    features = {"aarch64": "+all", "riscv32": "+m,+a,+c,+b", "riscv64": "+m,+a,+c,+b"}.get(name, "")
    command = [
        "llvm-mc-22",
        "--disassemble",
        "--show-encoding",
        f"--triple={CORES[name].triple}",
        f"--mattr={features}",
    ]
    text = "".join(f"[{' '.join(map(hex, each))}]\n" for each in codes)
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def _valid(name, codes):
    """Without those that LLVM rejects, or knows to be unpredictable."""
    rejected = set(map(int, re.findall(r"<stdin>:(\d+)", _llvm_mc(name, codes).stderr)))
    return [each for line, each in enumerate(codes, 1) if line not in rejected]


def differences(folder, name, seed, count):
    """How many cases were compared, and each instruction whose result QEMU disputes."""
    if name == "avr":
        return _avr_differences(folder, random.Random(seed), count)
    core, draw = CORES[name], random.Random(seed)
    names = core.registers.split()
    values = {"PAGE": PAGE, "REACH": REACH, "SHOWN": SHOWN, "COUNT": len(names)}
    values |= {"CONTEXT": core.context, "UNDEFINED": core.undefined}
    kind = ".thumb_func;" * core.triple.startswith("thumb")
    (folder / "h.c").write_text(f'{HARNESS} __asm__(".text; .globl sys; {kind} sys: {core.call}");')
    (folder / "h.ld").write_text(
        "SECTIONS { .text 0x100000 : { *(.text*) } .data 0x200000 : { *(.data* .sdata*) }"
        f".window {PAGE - REACH} : {{ *(.bss.window) }} .bss : {{ *(.bss* .sbss*) }} }}"
    )
    system = "none-eabi" if core.emulator == "qemu-arm" else "none-elf"
    command = f"clang-22 --target={core.triple}-{system} {core.options} -O1 -ffreestanding -nostdlib"
    command += " -fuse-ld=lld -T h.ld h.c -o h.elf" + "".join(f" -D{k}={v}" for k, v in values.items())
    subprocess.run(command.split(), cwd=folder, check=True)
    processor = processor_for(Firmware(open_contents(str(folder / "h.elf"))))
    layout = struct.Struct(f"<{len(names) + 2}{'IQ'[processor.firmware.word_size == 8]}8s{SHOWN}s")
    codes = _valid(name, [encoding(draw, name) for _ in range(count)])
    cases = list(filter(None, (_case(draw, name, each, processor, layout) for each in codes)))
    (folder / "cases").write_bytes(b"".join(each.record for each in cases))
    with open(folder / "cases", "rb") as records:
        command = [core.emulator, "-cpu", "max", "h.elf"][:: 3 if name.startswith("riscv") else 1]
        output = subprocess.run(command, cwd=folder, stdin=records, stdout=-1, check=True, timeout=600).stdout
    compared, found = 0, {}
    for case, (*state, start, _, _, memory) in zip(cases, layout.iter_unpack(output), strict=True):
        real = dict(zip(names, state, strict=True))
        if flags := real.pop("flags", None) if "flags" in real else None:
            real |= {flag: flags >> at & 1 for flag, at in ARM_FLAGS.items()}
        if start <= real["pc"] < start + len(case.code):  # QEMU refused it.
            continue
        compared += 1
        wrong = [
            f"{each} is {ours:#x}, not {value:#x}"
            for each, value in real.items()
            if (ours := case.after.get(f"{each}+", case.after.get(each))) not in (None, value)  # as in `gp+`
        ]
        if any(ours not in (None, value) for ours, value in zip(case.memory, memory, strict=True)):
            wrong.append("what it stores differs")
        if wrong:
            found[case.code] = ", ".join(wrong)
    listed = ((_spelling(name, code), wrong) for code, wrong in found.items())
    return compared, sorted(f"{text}: {wrong}" for text, wrong in listed if text)


def _spelling(name, code):
    """Empty if the manual leaves the result open, as it does where a fixed bit has the wrong value."""
    lines = re.findall(r"(.*?)(?:@|//|#) encoding: \[(.*)\]", _llvm_mc(name, [code]).stdout)
    text = "; ".join(" ".join(each.split()) for each, _ in lines)
    again = "".join(each for _, each in lines).replace("0x", "").replace(",", "")
    is_open = (CORES[name].emulator == "qemu-arm" and again != code.hex()) or re.search(UNPREDICTABLE, text)
    return "" if is_open else f"{text} [{code.hex()}]"


def _avr_differences(folder, draw, count):
    """QEMU has no user mode for AVR, so one program runs them all and its log has each state."""
    target, lines = TARGETS["avr6"], []
    processor = machine_for(build(folder, target, "int main(void) {}", "")).processor
    names = target.registers.split()
    for _ in range(min(count // 4, 8000)):
        word = draw.choice((draw.getrandbits(16), draw.getrandbits(14), 0x9000 | draw.getrandbits(11)))
        if not re.fullmatch(AVR_FORMS, f"{word:016b}") or not (
            lifted := processor.operations(0, False, struct.pack("<H", word))
        ):
            continue
        used = sorted({names.index(each) for op in lifted[1] for each in op[2:4] if each in names})
        is_access = any(op.do in (Do.LOAD, Do.STORE) for op in lifted[1])
        lines.append(f"ldi r16, {draw.getrandbits(7)}; out 0x3f, r16")
        for each in sorted(used, key=lambda each: each == 16):
            value = draw.choice((3, 4)) if is_access and each in (27, 29, 31) else number(draw, 8)
            lines.append(f"ldi r16, {value}; mov r{each}, r16")
        lines.append(f".word {word}; nop")
    text = "\\n".join(lines).replace(";", "\\n")
    path = build(folder, target, f'__asm__(".global main, done\\nmain: {text}\\ndone: rjmp done");', "")
    machine, memory, compared, found, last = machine_for(path), {}, 0, [], None
    first, done = map(machine.firmware.value, ("main", "done"))
    logged = target._replace(
        registers=f"flags {target.registers}", pattern=r"(?:R\[\d+\]: +|SREG: +\[)([\w -]+?)(?= +R\[| *$|\])"
    )
    clear = None
    with emulated(logged, path, str) as states:
        for pc, (flags, *values) in states:
            real = {each: int(value, 16) for each, value in zip(names, values, strict=True)}
            # QEMU's letters for the flags are not all right, but each differs from what it is at reset.
            clear = clear or flags
            shown = zip("ITHSVNZC", flags.split(), clear.split(), strict=True)
            real |= {f"{each}flg": int(now != was) for each, now, was in shown}
            if last and (step := machine.processor.decode(last[0])):
                after, stored, jump = predicted(step.ops, last[1], memory.get) or ({}, {}, None)
                memory |= stored
                compared += 1
                code = machine.firmware.read(step.address, 2)[::-1].hex()
                # H is unknown wherever it is read, and QEMU logs what is skipped.
                found += (
                    f"[{code}]: {each} is {ours:#x}, not {value:#x}"
                    for each, value in real.items()
                    if (ours := after.get(each)) not in (None, value) and each not in ("Hflg", "Iflg")
                )
                if (jump or step.end) != pc and not (jump and step.end == pc and "SKIP" in after):
                    found.append(f"[{code}]: it goes on at {pc:#x}")
            if pc == done:
                return compared, sorted(found)
            last = (pc, real) if first <= pc < done else None
    raise AssertionError("QEMU ended early")


AVR_FORMS = "|".join(
    (
        "0.{15}",  # arithmetic, and skips if equal
        "10.0.{12}",  # loads and stores with a displacement
        "100100.(0....|.0...|.100.)(0001|0010|1001|1010|1100|1101|1110)",  # and those that step, of r0 to r25
        "1001010.....(00..|0101|011.|1010)",  # of one register
        "10010100.(0..|10.|110)1000",  # setting and clearing flags
        "1001(011|11.).{9}",  # ADIW, SBIW and MUL
        "1110.{12}",
        "11110.0000001...",  # branches over one instruction
        "11111.{7}0...",  # single bits
    )
)
