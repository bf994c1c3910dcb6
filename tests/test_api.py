"""`keepmark.open`: the same answers as the commands, as objects."""

import re
import sys
from pathlib import Path

import pytest

import keepmark
from keepmark.errors import KeepmarkError


@pytest.fixture
def here(firmware, monkeypatch):
    monkeypatch.chdir(firmware.path)
    return firmware


def assert_same(result, document, path=""):
    if isinstance(document, dict):
        for key in document.keys() - {"version"}:
            value = result[key] if isinstance(result, dict) else getattr(result, key)
            assert_same(value, document[key], f"{path}.{key}")
    elif isinstance(document, list):
        for item, wanted in zip(result, document, strict=True):
            assert_same(item, wanted, path)
    else:
        assert result == document, path


@pytest.mark.parametrize(
    ("command", "ask"),
    [
        ("why fw.elf _malloc_r", lambda image: image.why("_malloc_r")),
        ("why fw.elf _malloc_r --all", lambda image: image.why("_malloc_r", all=True)),
        ("why fw.elf debug_banner", lambda image: image.why("debug_banner")),
        ("why fw.elf ring_psuh", lambda image: image.why("ring_psuh")),
        ("size fw.elf --top 4", lambda image: image.sizes(top=4)),
        ("size fw.elf --by archive --region ram", lambda image: image.sizes(by="archive", region="ram")),
        ("check fw.elf", lambda image: image.check()),
        (
            "diff quiet.elf fw.elf --max-growth RAM=8 --top 0",
            lambda image: keepmark.open("quiet.elf").diff(image, max_growth={"RAM": 8}),
        ),
    ],
)
def test_every_field_of_the_json_is_an_attribute(here, command, ask):
    document = here.json(command)
    assert document["evidence"] == "watched"
    assert_same(ask(keepmark.open(Path("fw.elf"))), document)


def test_why_gives_a_list(here):
    image = keepmark.open("fw.elf.keepmark")
    [kept] = image.why("ring_push")
    assert [step.name for step in kept.chain] == ["Reset_Handler", "main", "ring_push"]
    assert image.why("nothing_at_all") == []


def test_bad_arguments_name_the_choices(here):
    image = keepmark.open("fw.elf")
    for arguments, choice in (
        ({"by": "colour"}, "archive"),
        ({"sort": "up"}, "own"),
        ({"region": "X"}, "RAM"),
    ):
        with pytest.raises(KeepmarkError, match=choice):
            image.sizes(**arguments)
    with pytest.raises(FileNotFoundError, match=r"missing\.elf"):
        keepmark.open("missing.elf")


def test_the_manual_s_rule_fails_only_where_it_should(here):
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text()
    tour, rule = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    here.run([sys.executable, "-c", tour])
    assert len(rule.splitlines()) <= 10
    assert here.run([sys.executable, "-c", rule, "quiet.elf"]).stderr == ""
    assert re.search(
        r"ring\.c.*__assert_func", here.run([sys.executable, "-c", rule, "fw.elf"], status=1).stderr
    )
