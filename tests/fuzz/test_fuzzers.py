"""A few seeds of each fuzzer. Their commands run many more."""

import re
import sys
from pathlib import Path

import pytest

from support import need

FUZZ = Path(__file__).parents[2] / "fuzz"
PARSERS = "elf elf-image other-image macho coff bitcode archive script versions response policy ir record"


@pytest.mark.parametrize("parser", PARSERS.split())
def test_damaged_input_gives_a_result_or_one_error(project, parser):
    need("clang-22", "ld.lld-22", "llvm-ar-22")
    report = project.run([sys.executable, FUZZ / "parsers.py", parser, "--inputs", 200]).stdout
    refused = int(re.fullmatch(r".*: 200 inputs, (\d+) refused, 0 faults\n", report)[1])
    assert 0 < refused < 200


@pytest.mark.parametrize(
    "arguments", ["--first 0 --seeds 12", "--first 12 --seeds 12", "--first 24 --seeds 2 --size 60"]
)
def test_random_projects_agree_with_their_images(project, arguments):
    need(
        "clang-22",
        "clang-14",
        "mold",
        "ld.lld-22",
        "llvm-nm-22",
        "arm-none-eabi-gcc",
        "aarch64-linux-gnu-gcc",
    )
    need("riscv64-linux-gnu-ld", "powerpc-linux-gnu-ld")
    report = project.run([sys.executable, FUZZ / "differential.py", "--jobs", 1, *arguments.split()]).stdout
    assert re.match(r"[1-9]\d* agree, 0 wrong", report)


@pytest.mark.parametrize(
    "arguments",
    ["--first 990", "--format macho --first 7022"],
    ids=["only dead code reads the bounds", "the only caller is a weak copy that lost"],
)
def test_a_fix_of_a_rare_kind_works(project, arguments):
    report = project.run([sys.executable, FUZZ / "differential.py", "--seeds", 1, *arguments.split()]).stdout
    assert report.startswith("1 agree, 0 wrong")
