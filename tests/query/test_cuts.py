import json
import sys
from xml.etree import ElementTree

import pytest

from keepmark.explain import why as why_module
from keepmark.query.image import Image
from keepmark.record.locate import open_record
from keepmark.render.why import why_lines
from samples import ODD_SHOWN, SPLIT
from support import Project

SOURCE = """
    #define F __attribute__((noipa)) int
    volatile char bulk[5000] = {1}, rest[9000] = {1};

    F target(int x) { return bulk[x]; }
    F left(int x) { return target(x) + 1; }
    F right(int x) { return target(x) + 2; }
    F menu(int x) { return left(x) + right(x); }

    F spread(int x) { return x + 5; }
    F work(int x) { return rest[x] + spread(x); }
    F idle(int x) { return spread(x) + 1; }
    F application(int x) { return work(x) + idle(x); }

    F both(int x) { return x + 6; }
    __attribute__((retain)) F probe(int x) { return both(x); }

    int main(int count, char **words) { return menu(count) + application(count) + both(count); }
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("why")).write({"a.c": SOURCE})
    return project.build(f"gcc -O1 {SPLIT} a.c -Wl,--gc-sections -o app")


def answer(project, arguments):
    (definition,) = project.json(f"why {arguments}")["definitions"]
    return definition


def references(definition):
    return {(each["source"], each["target"]) for each in definition["cut"]["references"]}


def drawn_texts(project, arguments):
    drawing = project.run(f"keepmark why {arguments} --format dot").stdout
    picture = ElementTree.fromstring(project.run("dot -Tsvg", stdin=drawing).stdout)
    return [text.text for text in picture.findall(".//{*}text")]


def test_every_chain_to_malloc_passes_the_assert(firmware):
    malloc = answer(firmware, "fw.elf _malloc_r")
    assert malloc["unavoidable"] == ["Reset_Handler", "main", "ring_push", "__assert_func"]
    assert references(malloc) == {("ring_push", "__assert_func")}
    text = firmware.run("keepmark why fw.elf _malloc_r").stdout
    assert "every chain passes: Reset_Handler, main, ring_push, __assert_func\n" in text
    assert f"(ring.c) to `__assert_func`; that frees {malloc['cut']['frees']:,} bytes (FLASH " in text


def test_one_reference_higher_up_beats_two(app):
    target = answer(app, "app target")
    assert target["unavoidable"] == ["_start", "main", "menu"]
    assert references(target) == {("main", "menu")}
    assert 5000 < target["cut"]["frees"] < 5300  # with four functions and their unwind entries


def test_a_cut_does_not_take_most_of_the_program(app):
    assert references(answer(app, "app spread")) == {("work", "spread"), ("idle", "spread")}


def test_a_mark_is_cut_by_removing_it(app):
    assert references(answer(app, "app probe")) == {(None, "probe")}
    assert "Remove the mark that retains `probe` (a.c)" in app.run("keepmark why app probe").stdout


def test_what_the_system_keeps_has_no_cut(app):
    main = answer(app, "app main")
    assert (main["cut"], main["complete"]) == (None, True)


def test_all_lists_each_root_and_referrer(app):
    both = answer(app, "app both --all")
    assert both["unavoidable"] == []
    assert [(root["kinds"], [step["name"] for step in root["chain"]]) for root in both["roots"]] == [
        (["entry"], ["_start", "main", "both"]),
        (["retain"], ["probe", "both"]),
    ]
    assert {step["name"] for step in both["referrers"]} == {"main", "probe"}
    assert {"_start", "main", "probe", "both", "retain"} <= set(drawn_texts(app, "app both --all"))


def test_a_neighbour_in_a_section_is_a_referrer(firmware):
    referrers = answer(firmware, "fw.elf __assert --all")["referrers"]
    assert [(step["name"], step["edge"]) for step in referrers] == [("__assert_func", "same-section")]


def test_a_long_search_is_left_to_all(firmware, monkeypatch):
    monkeypatch.setattr(why_module, "LARGE_LINK_EDGES", 0)
    monkeypatch.setattr(why_module, "STEPS_IN_A_LARGE_LINK", 10)
    image = Image(open_record(str(firmware.path / "fw.elf")))
    short, full = ("\n".join(why_lines(why_module.why(image, "_malloc_r", each))) for each in (False, True))
    assert "`--all` also finds" in short
    assert "every chain passes:" not in short
    assert "that frees" in full


def test_why_imports_no_numpy(firmware):
    done = firmware.run([sys.executable, "-X", "importtime", "-m", "keepmark", "why", "fw.elf", "_malloc_r"])
    assert "keepmark.query.cuts" in done.stderr
    assert "numpy" not in done.stderr


def test_names_stay_text_in_dot(odd):
    assert ODD_SHOWN in drawn_texts(odd, "app big --all")
    assert "lost: unreferenced" in drawn_texts(odd, "app spare")
    assert json.loads(odd.run("keepmark why app big --format json").stdout)["definitions"][0]["cut"]
    assert "\x1b" not in odd.run("keepmark why app big --all").stdout


def test_nothing_can_be_cut_without_garbage_collection(project):
    project.write({"a.c": "int part(void) { return 1; } int main(void) { return part(); }"})
    project.build(f"gcc {SPLIT} a.c -o app")
    assert "does not collect unused sections" in project.run("keepmark why app part").stdout
