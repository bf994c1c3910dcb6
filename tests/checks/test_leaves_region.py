import re
from pathlib import Path

import pytest

from boards import LLD, Board
from elf_links import ARM

POLICY = '[[confine]]\nnames = ["erase*"]\nregions = ["ram"]\n'
ERASE = 'IN(".ramfunc") int erase(int x) { return %s; }'
LEAVES = {("error", "leaves-region", "erase")}


def confined(project, definitions, **more):
    project.write({"keepmark.toml": POLICY})
    rule = "*(.data*)", "*(.data*) *(.ramfunc)"
    return Board(project, *rule, definitions=definitions, **{"uses": "+ erase(count)"} | more)


def test_a_helper_that_the_compiler_calls(project):
    options = "-nostdlib -Wl,--gc-sections -lgcc"
    board = confined(project, ERASE % "__builtin_popcount(x)", options=options)
    assert board.verdicts == LEAVES
    assert "which lies in FLASH: erase -> __popcountsi2" in board.findings[0]["message"]
    rule = re.search(r"`(\*libgcc.a:.*?)`", board.findings[0]["fix"])[1]
    text = "*(.text* .rodata*)", "EXCLUDE_FILE(*libgcc.a:) *(.text* .rodata*)"
    assert not board.change(*text, "*(.ramfunc)", f"*(.ramfunc) {rule}").findings


def test_a_constant_table(project):
    board = confined(project, "const char delays[] = {4, 9, 1};" + ERASE % "delays[x]")
    assert board.verdicts == LEAVES
    assert "Drop `const` from `delays`" in board.findings[0]["fix"]
    assert not board.change("const char delays", "char delays").findings


HELPERS = """
    __attribute__((noinline)) int far(void) { return seed; }
    IN(".ramfunc") %s int near(void) { return far() + 1; }
"""


def test_a_call_through_a_static_neighbour_leaves_no_relocation(project):
    assert confined(project, HELPERS % "static" + ERASE % "near() + x").verdicts == LEAVES


def test_a_neighbour_that_is_not_called_does_not_count(project):
    assert not confined(project, HELPERS % "" + ERASE % "x", uses="+ erase(count) + near()").findings


def test_code_that_is_itself_outside_or_was_inlined(project):
    board = confined(project, "__attribute__((noinline)) int erase(int x) { return x * seed; }")
    assert board.findings[0]["message"] == "`erase` is confined to ram, and lies in FLASH"
    board.change(
        "__attribute__((noinline)) int erase", '__attribute__((section(".ramfunc"))) static int erase'
    )
    assert (board.verdicts, board.findings[0]["fix"]) == (LEAVES, "Add `noinline`.")


@pytest.mark.parametrize(
    ("policy", "status", "message"),
    [
        (POLICY.replace("ram", "SRAM"), 2, "unknown region 'SRAM' in `confine` (did you mean `RAM`?)"),
        (POLICY.replace('["ram"]', "[]"), 2, "each [[confine]] needs `regions`"),
        (POLICY.replace("names", "name"), 2, "unknown key 'confine.name' (did you mean `names`?)"),
        (POLICY.replace("[[confine]]", "[confine]"), 2, "must be a list of tables"),
        (POLICY, 1, "keepmark.toml:2: error: `erase*` in `confine` matches no definition"),
    ],
)
def test_an_entry_that_could_never_fail(project, firmware, policy, status, message):
    done = project.write({"keepmark.toml": policy}).run(
        f"keepmark check {firmware.path}/fw.elf", status=status
    )
    assert message in done.stdout + done.stderr


def test_a_version_1_record_says_that_it_lacks_addresses(project):
    record = Path(__file__).parents[1] / "record/v1/firmware.keepmark"
    project.write({"keepmark.toml": POLICY})
    findings = project.json(f"check {record}")["findings"]
    lacking = {each["severity"]: each["message"] for each in findings if "lacks addresses" in each["message"]}
    assert "`erase*` in `confine` could not be checked" in lacking["error"]
    assert "placement and startup code could not be checked" in lacking["note"]


def test_a_string_under_lto(project):
    board = confined(project, ERASE % '"0123456789abcdef"[x]', driver=f"{ARM} -flto")
    assert board.verdicts == LEAVES
    assert "not `const`" in board.findings[0]["fix"]


@pytest.mark.parametrize("driver", [ARM, f"{ARM} -flto", LLD])
def test_an_external_function_that_lives_on_only_inside_a_caller(project, driver):
    erase = '__attribute__((section(".ramfunc"))) int erase(int x) { return x + 1; }'
    assert confined(project, erase, driver=driver).verdicts == LEAVES
