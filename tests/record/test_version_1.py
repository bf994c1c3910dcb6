"""Every release must open this record, and give these answers. Never write the file again."""

from pathlib import Path

RECORD = Path(__file__).parent / "v1/firmware.keepmark"
TOTAL = 44


def test_check(project):
    marks = project.json(f"check {RECORD}")["marks"]
    assert {each["name"]: (each["file"], each["line"], each["marks"], each["cause"]) for each in marks} == {
        "vector_table": ("startup.c", 8, ["used", "section"], "script-keep"),
        "stamp": ("main.c", 1, ["used"], "unreferenced"),
        "silent": ("main.c", 2, ["retain"], "not-emitted"),
        "entry": ("main.c", 3, ["used", "section"], "start-stop"),
        "Timer_IRQHandler": ("timer.c", 1, ["used"], "member-not-loaded"),
    }


def test_why(project):
    (found,) = project.json(f"why {RECORD} entry --all")["definitions"]
    assert [step["name"] for step in found["chain"]] == ["Reset_Handler", "main", "__start_table", "entry"]
    assert found["cut"]["frees"] == 4


def test_another_linkers_rules(project):
    marks = project.json(f"check {RECORD} --as-linker lld-22")["marks"]
    assert [each["cause"] for each in marks if each["name"] == "entry"] == ["start-stop-gc"]


def test_size_and_diff(project):
    sizes = project.json(f"size {RECORD}")
    assert (sizes["total"], sizes["regions"][0]["length"]) == (TOTAL, 256 * 1024)
    assert project.json(f"diff {RECORD} {RECORD}")["total"] == {"old": TOTAL, "new": TOTAL, "delta": 0}


def test_report(project):
    project.run(f"keepmark report {RECORD} -o report.html")
    assert "Timer_IRQHandler" in (project.path / "report.html").read_text()
