"""`check --as-linker`, against linking again."""

import pytest

from samples import LINKERS, SPLIT
from support import Project

SOURCE = """
    __attribute__((used, section("commands"))) static const int read_entry = 1;
    __attribute__((used, section("unread"))) static const int unread_entry = 2;
    __attribute__((used, retain)) static const int retained = 3;
    __attribute__((used)) static const int only_used = 4;
    __attribute__((constructor)) static void set_up(void) { __asm__ volatile(""); }
    extern const int __start_commands[] __attribute__((weak)), __stop_commands[] __attribute__((weak));
    int main(void) { return __stop_commands - __start_commands; }
"""


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("linkers")).write({"a.c": SOURCE})
    links = (f"clang-22 a.o {option} -Wl,--gc-sections -o {name}" for name, option in LINKERS.items())
    return project.build(f"clang-22 -O1 {SPLIT} -c a.c", *links)


def fates(check):
    return {mark["name"]: (mark["fate"], mark["cause"]) for mark in check["marks"]}


@pytest.mark.parametrize("linker", LINKERS)
def test_the_prediction_is_what_the_real_linker_does(linked, linker):
    real = linked.json(f"check {linker}")
    for recorded in LINKERS.keys() - {linker}:
        predicted = linked.json(f"check {recorded} --as-linker {linker}")
        assert fates(predicted) == fates(real), recorded
        assert predicted["sections"] == real["sections"], recorded


def test_it_says_that_it_is_a_prediction_and_what_would_change(linked):
    text = linked.run("keepmark check bfd --as-linker lld", status=1).stdout
    assert "This is a prediction for lld" in text
    assert "it would lose: read_entry\n" in text
    assert "error: predicted for lld" in text
    prediction = linked.json("check lld --as-linker mold-1.10")["prediction"]
    assert [mark["name"] for mark in prediction["would_keep"]] == ["read_entry", "unread_entry"]
    assert prediction["would_lose"] == []


def test_a_version_chooses_that_releases_rules(linked):
    lost = linked.json("check bfd --as-linker lld-12")["prediction"]["would_lose"]
    assert [mark["name"] for mark in lost] == ["retained"]


def test_an_unknown_linker_is_refused(linked):
    assert (
        "unknown linker 'link.exe'" in linked.run("keepmark check bfd --as-linker link.exe", status=2).stderr
    )
