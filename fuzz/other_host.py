"""Ask the same questions here and through another host's Python, and compare the answers.

    python fuzz/other_host.py wine PATH/python.exe

That Python must find keepmark and its libraries. The images and records are made here.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from samples import FIRMWARE, firmware_commands  # noqa: E402

KEEPMARK = ["-m", "keepmark"]
FILES = FIRMWARE | {
    "wide.cpp": """
        volatile int 温度;
        int latin(void) __asm__("caf\\351");
        __attribute__((noinline)) int latin(void) { return 温度; }
        template <class T> __attribute__((noinline, annotate("é"))) T twice(T n) { return 2 * n + latin(); }
        extern "C" int _start(int n) { return twice(n); }
    """,
    "keepmark.toml": '\ufeffforbid = ["_malloc_r"]\r\nrequire = ["温度"]\r\n[budget]\r\ntotal = "1 KiB"\r\n',
}
TARGETS = ("aarch64", "x86_64", "riscv32", "thumbv7m")
BUILDS = [
    *firmware_commands("fw.elf -Wl,-Map=fw.map"),
    *firmware_commands("quiet.elf", "-DNDEBUG"),
    *(
        f"clang-22 --target={each}-linux-gnueabi -O1 -nostdlib -static -fuse-ld=lld wide.cpp -o {each}"
        for each in TARGETS
    ),
    "clang-22 -S -emit-llvm wide.cpp",
    "clang-22 -c -emit-llvm main.c",
]
QUESTIONS = [
    "--version",
    "explain unreferenced",
    "completion bash",
    "why fw.elf _malloc_r --all",
    "why fw.elf ring.o",
    "check fw.elf",
    "check fw.elf --format sarif",
    "check fw.elf --as-linker lld-22 --format json",
    "check fw.elf --write-baseline baseline.json",
    "size fw.elf --by archive --format csv",
    "size fw.elf --by directory",
    "diff quiet.elf fw.elf --by file --format markdown",
    "report fw.elf -o fw.html",
    "why x86_64 *",
    "why Größe/fw.elf _malloc_r --format json",
    "why Größe/fw.elf _malloc_r --map crlf.map",
    "size Größe/fw.elf --map crlf.map --by file --top 0",
    "diff Größe/quiet.elf Größe/fw.elf",
    "check Größe/fw.elf --image-only",
    "report Größe/fw.elf -o lone.html",
    *(f"why Größe/{each} 温度" for each in TARGETS),
    "ir annotations wide.ll",
    "ir attrs crlf.ll",
    "ir opt main.bc --passes global-dce -o -",
    "ir link wide.ll main.bc -o both.bc",
    "ir attrs both.bc",
]


def build():
    for name, text in FILES.items():
        Path(name).write_bytes(text.encode())
    for command in BUILDS:
        subprocess.run(
            [sys.executable, *KEEPMARK, "run", *shlex.split(command)], check=True, capture_output=True
        )
    os.mkdir("Größe")
    for name in ("fw.elf", "quiet.elf", *TARGETS):
        subprocess.run(
            ["llvm-objcopy-22", "--strip-debug", "--keep-file-symbols", name, f"Größe/{name}"], check=True
        )
    Path("crlf.ll").write_bytes(Path("wide.ll").read_bytes().replace(b"\n", b"\r\n"))
    text = Path("fw.map").read_bytes().replace(b"/usr/lib/", b"C:\\Users\\M\xfcller\\")
    Path("crlf.map").write_bytes(text.replace(b"\n", b"\r\n"))


def answer(python, question, cache):
    """Only the ends of lines, and the drive on which the other host sees these files, may differ."""
    environment = os.environ | {"KEEPMARK_CACHE_DIR": cache}
    if python == [sys.executable]:  # The other host is taken to have no symboliser.
        environment["PATH"] = ""
    command = [*python, *KEEPMARK, *question.split()]
    done = subprocess.run(command, input=b"", capture_output=True, env=environment)
    text = (done.stdout + done.stderr).decode(errors="backslashreplace").replace("\r\n", "\n")
    return done.returncode, re.sub(r"/?\bZ:(?=/)", "", text)


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["KEEPMARK_CACHE_DIR"] = f"{folder}/cache"
        build()
        failures = 0
        for question in QUESTIONS:
            ours, theirs = (
                answer([sys.executable], question, "ours"),
                answer(sys.argv[1:], question, "theirs"),
            )
            is_same = ours == theirs and ours[0] in (0, 1)
            print("same   " if is_same else "DIFFERS", question, flush=True)
            if not is_same:
                failures += 1
                lines = zip(*(each[1].splitlines() or [""] for each in (ours, theirs)), strict=False)
                print(
                    ours[0], theirs[0], next((pair for pair in lines if pair[0] != pair[1]), theirs[1][-500:])
                )
        return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
