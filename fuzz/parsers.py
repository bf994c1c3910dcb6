"""Feed each parser damaged copies of real files.

Any input must give a result or one KeepmarkError, in bounded time and memory.

usage: python fuzz/parsers.py [PARSER ...] [--seconds 600 | --inputs N] [--seed 0] [--keep FOLDER]
"""

import argparse
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from keepmark import ir
from keepmark.demangle import Demangler
from keepmark.errors import KeepmarkError
from keepmark.link.assembly import Assembly
from keepmark.link.coff import assemble as coff_assemble
from keepmark.link.coff import gc as coff_gc
from keepmark.link.coff import rules as coff_rules
from keepmark.link.coff.groups import by_section_name, with_named_unwind_data
from keepmark.link.coff.options import from_link_arguments
from keepmark.link.elf.assemble import assemble
from keepmark.link.elf.gc import plan_gc
from keepmark.link.elf.options import read_options
from keepmark.link.elf.rules import rules_of
from keepmark.link.facts import InputFile, Linker
from keepmark.link.macho import gc as macho_gc
from keepmark.link.macho import options as macho_options
from keepmark.link.macho import rules as macho_rules
from keepmark.link.macho.assemble import MachAssembly
from keepmark.link.script.model import InputSection
from keepmark.link.script.sources import Role, Source, parse_scripts
from keepmark.link.verdict import predict
from keepmark.objects import archive, bitcode
from keepmark.objects.coff import header as coff_header
from keepmark.objects.coff.image import exported_names
from keepmark.objects.coff.reader import CoffObjects
from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf.header import read_header
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.fingerprint import fingerprint
from keepmark.objects.intermediate import read_gcc_module
from keepmark.objects.layout import read_layout
from keepmark.objects.macho import header as macho_header
from keepmark.objects.macho.reader import MachObjects
from keepmark.policy.reader import read_policy
from keepmark.record.container import PREAMBLE
from keepmark.record.reader import Record
from keepmark.watch import response

SECONDS_PER_INPUT = 5
MEMORY_LIMIT = 3 << 30
SOURCE = """
inline int shared(int v) { static int calls; return v + calls++; }
__attribute__((weak, used)) int fallback = 3;
__attribute__((used, retain, annotate("a"))) static const char text[] = "text";
extern "C" { int __start_table, entry __attribute__((section("%s"))) = 1; void (*risky)(const char *); }
extern "C" int _start() { try { risky(text); } catch (int) {} return shared(fallback) + __start_table; }
"""
VERSIONS = b'V1 { global: a*; extern "C++" { "ns::f(int)"; ns::*; }; local: *; }; # more\nV2 { b[xy]; } V1;'
RESPONSE = b"""-o "the app" 'a b.o' c\\ d.o -Wl,--gc-sections\r\n"quote \\" within" @other\n"""
POLICY = b'require = ["vectors"] # more\nforbid = ["_m*", "f[ab]"]\n[budget]\ntotal = "1.5 KiB"\nRAM = 40\n'
LLD = Linker("lld", (22,))
FILES = [InputFile("input", None, 1)]
EDGE_VALUES = (0, 1, 0x7F, 0x80, 0xFF, 0xFF00, 0xFFFF, 0x7FFFFFFF, 0xFFFFFFFF, (1 << 63), (1 << 64) - 1)


def output_of(command: str) -> bytes:
    subprocess.run(command, shell=True, check=True, capture_output=True)
    return Path("out").read_bytes()


def compiled(*targets: str, flags: str = "-c", section: str = "table") -> list[bytes]:
    Path("a.cpp").write_text(SOURCE % section)
    return [
        output_of(f"clang-22 -w -ffunction-sections --target={each} {flags} a.cpp -o out") for each in targets
    ]


def archives() -> list[bytes]:
    for name in ("a.o", "a member with a long name.o"):
        Path(name).write_bytes(b"data")
    return [output_of(f"rm -f out; llvm-ar-22 {mode} out *.o") for mode in ("qc", "--format=bsd qc", "qcT")]


def record() -> list[bytes]:
    Path("a.o").write_bytes(compiled("x86_64-linux", flags="-c -fPIC")[0])
    subprocess.run([sys.executable, "-m", "keepmark", "run", "ld", "-shared", "a.o"], check=True)
    return [Path("a.out.keepmark").read_bytes()]


def other_images() -> list[bytes]:
    Path("a.c").write_text("int value = 1; int get(void) { return value; }")
    targets = "arm64-apple-macos13", "x86_64-pc-windows-msvc -Wl,-noentry,-export:get"
    return [
        output_of(f"clang-22 -shared -nostdlib -fuse-ld=lld --target={each} a.c -o out") for each in targets
    ]


def scripts() -> list[bytes]:
    return [
        output_of("ld --verbose | sed '1,/^=====/d; /^=====/,$d' > out"),
        b"MEMORY { A (rx) : org = 1K, len = 4 << 2 }\nINCLUDE x",
    ]


def contents(data: bytes) -> Contents:
    return Contents("input", memoryview(data))


def read_elf(data: bytes) -> None:
    objects = ElfObjects([contents(data)], read_header(contents(data)).target)
    options = read_options([])._replace(gc_sections=True)
    linker = Linker(("bfd", "gold", "lld", "mold")[sum(data[:200]) % 4], (22, 40))
    link = assemble(objects, Assembly(objects.tables, FILES, None), [], options, rules_of(linker))
    predict(link, plan_gc(link, linker))
    read_gcc_module(contents(data))


def read_image(data: bytes) -> None:
    image = LinkedElf(contents(data))
    image.dynamic_symbols(), image.symbol_table(), image.soname, image.needed
    fingerprint(contents(data)), read_layout(contents(data))


def read_other_image(data: bytes) -> None:
    fingerprint(contents(data)), read_layout(contents(data))
    if contents(data).format is Format.PE:
        exported_names(contents(data))


def read_policy_file(data: bytes) -> None:
    Path("keepmark.toml").write_bytes(data)
    policy = read_policy("keepmark.toml")
    for pattern in (*policy.require, *policy.forbid, *(each.name or "" for each in policy.allow)):
        policy.place("require", pattern), fnmatchcase("name", pattern)


def read_macho(data: bytes) -> None:
    objects = MachObjects([contents(data)], macho_header.read_header(contents(data)).target)
    assembly = MachAssembly(objects, objects.tables, FILES, None)
    chosen = np.zeros(len(assembly.tables.symbols.file), bool)
    link = assembly.link(macho_options.read_options([], True), macho_rules.rules_of(LLD), chosen, ())
    predict(link, macho_gc.plan_gc(link, LLD))


def read_coff(data: bytes) -> None:
    objects = CoffObjects([contents(data)], coff_header.read_header(contents(data)).machine)
    linker, group = (
        (LLD, with_named_unwind_data) if sum(data) % 2 else (Linker("bfd", (2, 40)), by_section_name)
    )
    options, rules = from_link_arguments([], objects.machine), coff_rules.rules_of(linker)
    link = coff_assemble.assemble(objects, Assembly(group(objects), FILES, None), options, rules)
    predict(link, coff_gc.plan_gc(link, linker))
    coff_header.named_sections(contents(data), b".")


def read_script(data: bytes) -> None:
    script = parse_scripts(
        [Source(Role.MAIN, "input", "input", os.fsdecode(data)), Source(Role.INCLUDED, "x", "x", "a = b;")]
    )
    script.placing(InputSection("lib.a", "a.o", ".orphan", 2), "bfd")
    for region in script.regions:
        region.length.value(lambda *_: None)


def read_versions(data: bytes) -> None:
    parse_scripts([Source(Role.VERSION, "input", "input", os.fsdecode(data))]).versions.is_global(
        "_ZN2ns1gEv", Demangler.LLVM
    )


def read_response(data: bytes) -> None:
    Path("inner").write_bytes(data)
    Path("other").write_bytes(b"x.o")
    for windows in (False, True):
        response.expand(["@inner"], windows)


def read_ir(data: bytes) -> None:
    module = ir.parse(data)
    for function in module.functions.values():
        if function.is_definition:
            function.body.text()
            function.attributes["checked"] = "yes"
    list(module.annotations), list(module.used), module.flags.all(), module.text()


def read_record(data: bytes) -> None:
    """The checksum is put right, or no damage would get past it."""
    if len(data) >= PREAMBLE.size:
        data = (
            data[: PREAMBLE.size - 8]
            + xxh3_64_intdigest(data[PREAMBLE.size :]).to_bytes(8, "little")
            + data[PREAMBLE.size :]
        )
    Path("input").write_bytes(data)
    Record("input")


class Parser(NamedTuple):
    samples: Callable[[], list[bytes]]
    read: Callable[[bytes], object]


PARSERS = {
    "elf": Parser(
        lambda: [
            *compiled("x86_64-linux", "armv7a-linux-gnueabi", "powerpc-linux"),
            output_of("gcc -w -flto -c a.cpp -o out"),
        ],
        read_elf,
    ),
    "elf-image": Parser(lambda: compiled("x86_64-linux-gnu", flags="-shared -fPIC -fuse-ld=lld"), read_image),
    "other-image": Parser(other_images, read_other_image),
    "macho": Parser(
        lambda: compiled("arm64-apple-macos13", "x86_64-apple-macos13", section="__DATA,__t"), read_macho
    ),
    "coff": Parser(lambda: compiled("x86_64-pc-windows-msvc", "aarch64-w64-mingw32"), read_coff),
    "bitcode": Parser(
        lambda: compiled("x86_64-linux", "arm64-apple-macos13", flags="-c -flto", section="a,b"),
        lambda data: bitcode.read_module(contents(data)),
    ),
    "archive": Parser(archives, lambda data: list(archive.members(contents(data)))),
    "script": Parser(scripts, read_script),
    "versions": Parser(lambda: [VERSIONS], read_versions),
    "response": Parser(lambda: [*[RESPONSE] * 30, b"@inner"], read_response),
    "policy": Parser(lambda: [POLICY], read_policy_file),
    "ir": Parser(lambda: compiled("x86_64-linux", flags="-S -emit-llvm -g"), read_ir),
    "record": Parser(record, read_record),
}


def damaged(data: bytes, chance: random.Random) -> bytes:
    result = bytearray(data)
    is_text = b"\0" not in data
    for _ in range(chance.choice([1, 1, 2, 4, 16])):
        at, other, length = (
            chance.randrange(len(result) + 1),
            chance.randrange(len(data)),
            chance.choice([1, 2, 4, 8, 24]),
        )
        # Moving the bytes of a binary file about breaks all of it at once, which tests little.
        match chance.choices(range(5), [3, 1, 3, 3, 0.2] if is_text else [6, 6, 0.2, 0.2, 0.2])[0]:
            case 0:
                result[at : at + 1] = bytes([data[other] if is_text else chance.randrange(256)])
            case 1:
                value = chance.choice(EDGE_VALUES).to_bytes(8, "little")[:length]
                at -= at % len(value)
                result[at : at + len(value)] = value
            case 2:
                result[at:at] = data[other : other + length] * chance.choice([1, 1, 1, 3000])
            case 3:
                del result[at : at + length]
            case 4:
                del result[at:]
    return bytes(result)


def _out_of_time(*_) -> None:
    raise TimeoutError(f"took more than {SECONDS_PER_INPUT} s")


def fuzz(name: str, seed: int, seconds: float, most: int | None, keep: Path | None) -> bool:
    samples, chance, faults, refused = PARSERS[name].samples(), random.Random(seed), set(), 0
    PARSERS[name].read(samples[0])
    signal.pthread_sigmask(
        signal.SIG_BLOCK, [signal.SIGTERM]
    )  # so that stopping early still gives the counts
    start = time.process_time()
    for tried in count():
        if tried == most or time.process_time() > start + seconds or signal.SIGTERM in signal.sigpending():
            break
        data = damaged(chance.choice(samples), chance)
        signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_INPUT)
        try:
            PARSERS[name].read(data)
        except KeepmarkError:
            refused += 1
        except Exception as error:
            frame = [
                each for each in traceback.extract_tb(error.__traceback__) if "keepmark" in each.filename
            ][-1:]
            place = "".join(f"{each.filename.rpartition('keepmark/')[2]}:{each.lineno}" for each in frame)
            if place not in faults:
                faults.add(place)
                print(f"{name}, input {tried}: {place}: {repr(error)[:150]}", flush=True)
                if keep:
                    (keep / f"{name}-{tried}").write_bytes(data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    spent = time.process_time() - start
    print(f"{name}, {spent:.0f} s: {tried:,} inputs, {refused:,} refused, {len(faults)} faults", flush=True)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("parsers", nargs="*", metavar="PARSER", help=f"of: {', '.join(PARSERS)}")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time for each parser")
    parser.add_argument("--inputs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=lambda path: Path(path).resolve(), help="save each failing input here")
    arguments = parser.parse_args()
    warnings.simplefilter("error")
    signal.signal(signal.SIGPROF, _out_of_time)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    holds = True
    for name in arguments.parsers or PARSERS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            holds &= fuzz(name, arguments.seed, arguments.seconds, arguments.inputs, arguments.keep)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
