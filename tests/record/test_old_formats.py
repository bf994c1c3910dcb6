"""Every release must open these records, and give these answers. Never write the files again.

Each folder has those of one format. A release that wrote that format made them, and the folder's
`answers.json` holds what that release said about them.
"""

import json
from pathlib import Path

import pytest

from keepmark.record import codec
from keepmark.record.coders import JsonPart, TablePart
from keepmark.record.container import Draft
from keepmark.record.reader import Record

FOLDER = Path(__file__).parent
ANSWERS = {
    f"{path.parent.name}/{name}": answers
    for path in sorted(FOLDER.glob("v*/answers.json"))
    for name, answers in json.loads(path.read_text()).items()
}
RECORD = FOLDER / "v1/firmware.keepmark"
TOTAL = 44
FACTS = ("name", "symbol", "file", "line", "marks", "fate", "cause")


def answers(ask, record):
    """`ask` runs keepmark with some arguments, and returns its JSON."""

    def facts(definition):
        chain = " ".join(f"{step['edge']}:{step['name']}" for step in definition["chain"])
        return " | ".join([*(str(definition[key]) for key in FACTS), chain])

    check, size = ask(f"check {record}"), ask(f"size {record}")
    return {
        "why": sorted(map(facts, ask(f"why {record} '*'")["definitions"])),
        "marks": sorted(map(facts, check["marks"])),
        "sections": [check["sections"]["kept"], check["sections"]["lost"], check["unexplained"]],
        "total": size["total"],
        "rows": sorted(f"{row['name']} {row['size']} {row['retained']}" for row in size["rows"]),
    }


def is_within(old, new):
    """Whether `new` has all of `old`. Objects and lists may have grown at the end."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(new) >= len(old) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("name", ANSWERS)
def test_the_same_answers(project, name):
    assert answers(project.json, FOLDER / f"{name}.keepmark") == ANSWERS[name]


@pytest.mark.parametrize("name", [*ANSWERS, "v1/firmware"])
def test_the_codec_reads_all_that_is_stored(name):
    record = Record(str(FOLDER / f"{name}.keepmark"))
    stored = dict(record.container.header)
    arrays = stored.pop("arrays")
    assert record.container.version == int(name[1])
    assert record.evidence == ("failed-link" if name == "v2/overflow" else "watched")
    assert is_within(stored, codec.HEADER.encode(codec.HEADER.decode(stored)))
    options = codec.OPTIONS[record.format]
    assert is_within(stored["options"], options.encode(options.kind(**record.options)))

    draft = Draft()
    for part in (each for each in vars(codec).values() if isinstance(each, TablePart | JsonPart)):
        if (value := record.part(part)) is not None:
            part.write(draft, value)
    assert {*draft.arrays, codec.NAME_TEXT, codec.SECTION_NAMES} == set(arrays)
    for key, array in draft.arrays.items():
        if key.endswith(".json"):
            assert is_within(record.container.json(key), json.loads(bytes(array)))
        else:
            assert array == record.container.array(key)


def test_the_optional_parts_of_format_2_answer(project):
    firmware, overflow = FOLDER / "v2/firmware.keepmark", FOLDER / "v2/overflow.keepmark"
    (slot,) = project.json(f"why {firmware} ring_slot --all")["definitions"]
    assert (slot["region"], slot["load_region"]) == ("RAM", "FLASH")
    assert [each["member"] for each in slot["loaded_by"]] == ["libring.a(ring.o)"]
    assert "region-overflow" in [each["code"] for each in project.json(f"check {overflow}")["findings"]]
    assert [each["name"] for each in project.json(f"diff {firmware} {overflow}")["appeared"]] == ["big"]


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
    assert "no addresses" in project.run(f"keepmark size {RECORD} --address-map", status=2).stderr


def test_report(project):
    project.run(f"keepmark report {RECORD} -o report.html")
    assert "Timer_IRQHandler" in (project.path / "report.html").read_text()
