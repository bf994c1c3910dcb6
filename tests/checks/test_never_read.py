import pytest

from boards import LLD, Board
from elf_links import ARM

SETUP = "__attribute__((constructor%s)) void setup(void) { count = 1; }"
ARRAY = ".init_array : { __init_array_start = .; KEEP(*(.init_array)) __init_array_end = .; } > FLASH"
WALK = "/* start */", "CALL(__init_array_start, __init_array_end)"
MISSED = {("error", "never-read", "setup")}


@pytest.mark.parametrize("driver", [ARM, f"{ARM} -flto", LLD])
def test_constructors_that_nothing_walks(project, driver):
    board = Board(project, flash=ARRAY, definitions=SETUP % "", driver=driver)
    assert board.verdicts == MISSED
    assert "from `__init_array_start` to `__init_array_end`" in board.finding("never-read")["fix"]
    assert not board.change(*WALK).findings


def test_a_priority_that_the_script_leaves_outside_the_bounds(project):
    board = Board(project, *WALK, flash=ARRAY, definitions=SETUP % "(200)", options="-nostdlib")
    assert board.verdicts == MISSED
    rule = board.finding("never-read")["fix"].split("`")[1]
    assert not board.change("KEEP(*(.init_array))", rule).findings


def test_a_table_inside_the_data_is_not_walked_by_the_copy(project):
    board = Board(
        project, "_sdata = .;", "_sdata = .; lo = .; KEEP(*(.init_array)) hi = .;", definitions=SETUP % ""
    )
    assert board.verdicts == MISSED
    assert not board.change("/* start */", "CALL(lo, hi)").findings


@pytest.mark.parametrize("gc", ["-Wl,--gc-sections", ""])
def test_the_c_librarys_walker_counts_only_if_it_is_called(project, gc):
    options = f"--specs=nano.specs --specs=nosys.specs {gc}"
    bounds = "__bss_start__ = _sbss; __bss_end__ = _ebss;"
    board = Board(
        project,
        flash=f".init : {{ KEEP(*(.init)) }} > FLASH {ARRAY}",
        ram=bounds,
        definitions=SETUP % "",
        options=options,
    )
    assert board.verdicts == MISSED
    assert "Call `__libc_init_array` before `main`" in board.finding("never-read")["fix"]
    assert not board.change("/* start */", "void __libc_init_array(void); __libc_init_array();").findings


def test_another_table_whose_walker_is_dropped(project):
    board = Board(
        project,
        flash=".calls : { calls_start = .; KEEP(*(.calls)) calls_end = .; } > FLASH",
        definitions='__attribute__((used, section(".calls"))) int (*const entry)(void) = main;'
        "void run_calls(void) { CALL(calls_start, calls_end) }",
    )
    assert board.verdicts == {("note", "never-read", "entry")}
    assert not board.change("/* start */", "void run_calls(void); run_calls();").findings


def test_walking_the_table_before_it_is_not_enough(project):
    early = (
        ".preinit_array : { __preinit_array_start = .; *(.preinit_array) __preinit_array_end = .; } > FLASH"
    )
    walk = "CALL(__preinit_array_start, __preinit_array_end)"
    assert Board(project, flash=f"{early} {ARRAY}", start=walk, definitions=SETUP % "").verdicts == MISSED


def test_one_level_of_initialisers_is_skipped(project):
    level = "call{0}_start = .; KEEP(*(.initcall{0})) call{0}_end = .;"
    entry = "void step{0}(void) {{ count += {0}; }}"
    entry += '__attribute__((used, section(".initcall{0}"))) void (*const entry{0})(void) = step{0};'
    board = Board(
        project,
        flash=f".calls : {{ {level.format(1)} {level.format(2)} }} > FLASH",
        definitions=entry.format(1) + entry.format(2),
        start="CALL(call1_start, call1_end)",
    )
    assert board.verdicts == {("error", "never-read", "entry2")}
    assert not board.change("CALL(call1_start, call1_end)", "CALL(call1_start, call2_end)").findings


def test_a_table_between_marker_objects(project):
    entry = "void {0}_step(void) {{ count++; }}"
    entry += '__attribute__((used, section(".boot.{1}"))) void (*const {0})(void) = {0}_step;'
    levels = (("first", 1), ("late", 5), ("early", 3), ("last", 8), ("astray", 4), ("spare", 0))
    board = Board(
        project,
        flash=".boot : { KEEP(*(.boot.*)) } > FLASH",
        definitions="".join(entry.format(*each) for each in levels),
        start="extern void (*const first)(void), (*const last)(void);"
        "for (void (*const *volatile each)(void) = &first; each < &last; each++) (*each)();",
        driver=f"{ARM} -fno-toplevel-reorder",
    )
    assert board.verdicts == {("error", "never-read", "astray"), ("error", "table-order", "early")}
    assert not board.change("KEEP(*(.boot.*))", "KEEP(*(SORT(.boot.*)))").findings


def test_a_script_that_lets_the_end_of_init_be_collected(project):
    options = "--specs=nano.specs --specs=nosys.specs -Wl,--gc-sections"
    start = "void __libc_init_array(void); __libc_init_array();"
    Board(project, ram="__bss_start__ = _sbss; __bss_end__ = _ebss;", start=start, options=options)
    errors = [each for each in project.json("check app")["findings"] if each["severity"] == "error"]
    assert [(each["code"], each["name"]) for each in errors] == [("unreferenced", "_init")]


def test_an_entry_that_an_earlier_rule_takes(project):
    table = ".commands : { a = .; KEEP(*(.rodata.commands)) b = .; } > FLASH"
    entry = 'void run(void) {} __attribute__((used)) IN(".rodata.commands") void (*const entry)(void) = run;'
    board = Board(project, flash=table, start="CALL(a, b)", definitions=entry)
    assert board.verdicts == {("error", "never-read", "entry")}
    assert not board.change(table, "", "  .text : {", f"{table} .text : {{").findings


@pytest.mark.parametrize("driver", [ARM, LLD])
@pytest.mark.parametrize(
    ("priority", "change", "code"),
    [
        ("", ("KEEP(*(.init_array))", "*(.init_array)"), "unreferenced"),
        ("(101)", (), "unreferenced"),
        ("", ("SECTIONS {", "SECTIONS { /DISCARD/ : { *(.init_array*) }"), "script-discard"),
    ],
)
def test_a_constructor_that_stays_while_its_entry_goes(project, driver, priority, change, code):
    options = "-nostdlib -Wl,--gc-sections -fno-function-sections"
    board = Board(
        project, *WALK, *change, flash=ARRAY, definitions=SETUP % priority, driver=driver, options=options
    )
    found = [each["code"] for each in project.json("check app")["findings"] if each["severity"] == "error"]
    if driver == LLD and code == "unreferenced":  # lld keeps these by itself.
        assert code not in found and ("never-read" in found) == bool(priority)
        return
    assert found == [code]
    board.change("/* start */", "void setup(void); void (*volatile call)(void) = setup; call();")
    assert not project.json("check app")["findings"]


def test_the_rule_for_a_lost_priority_keeps_the_order(project):
    early = "__attribute__((constructor(101))) void early(void) { seed = 1; }"
    board = Board(project, *WALK, flash=ARRAY, definitions=SETUP % "" + early)
    (finding,) = project.json("check app")["findings"]
    assert "`.init_array.*`" in finding["message"]
    board.change("KEEP(*(.init_array))", finding["fix"].split("`")[1])
    assert not project.json("check app")["findings"]


def test_bounds_that_the_c_library_reads_and_the_script_lacks(project):
    board = Board(
        project,
        "return seed",
        "for (;;) count++; return seed",
        flash=".init : { KEEP(*(.init)) } > FLASH .init_array : { KEEP(*(.init_array)) } > FLASH",
        start="void __libc_init_array(void); __libc_init_array();",
        definitions=SETUP % "" + "void _init(void) {}",
        options="--specs=nano.specs -nostartfiles -Wl,--gc-sections",
    )
    assert board.verdicts == MISSED
    assert "call each" not in board.finding("never-read")["fix"]
