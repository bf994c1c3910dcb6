"""Marks find their object again, or are honestly unknown."""

import json
import os
from pathlib import Path

import pytest

from keepmark.model.units import Marked, Unit
from keepmark.record import cache
from keepmark.record.cache_lookup import AMBIGUOUS, EVICTED, REWRITTEN, Lookup

PLAIN = Unit("a.c", "/project")
MARKED = PLAIN._replace(definitions=(Marked("x", "x", "a.c", 1, False, True, ("used",)),))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPMARK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def store(path, contents, units):
    Path(path).write_bytes(contents)
    cache.store(path, units)


def find(contents, path=None, member=None):
    return Lookup().find(memoryview(contents), path, member)


def test_contents_alone_serve_a_moved_object():
    store("a.o", b"same", [MARKED])
    store("b.o", b"same", [MARKED._replace(directory="/copy")])
    assert find(b"same", "moved.o")[0].definitions == MARKED.definitions
    assert find(b"else", "a.o")[0].unread == REWRITTEN
    assert find(b"else", "vendor.o") is None


def test_identical_objects_with_different_marks_go_by_path():
    store("with.o", b"same", [MARKED])
    store("without.o", b"same", [PLAIN])
    assert (find(b"same", "with.o"), find(b"same", "./without.o")) == ((MARKED,), (PLAIN,))
    assert find(b"same", member="with.o") == (MARKED,)
    assert find(b"same", "moved.o")[0].unread == AMBIGUOUS


def test_a_later_compile_replaces_the_entry():
    store("a.o", b"same", [MARKED])
    store("a.o", b"same", [PLAIN])
    assert find(b"same", "a.o") == (PLAIN,)


@pytest.mark.parametrize(
    "damage", [b"", b'{"version": 2', b"[]", b'{"version": 2, "object": "a", "units": [3]}']
)
def test_a_damaged_entry_is_no_answer(tmp_path, damage):
    store("a.o", b"same", [MARKED])
    (entry,) = (tmp_path / "cache").rglob("*.json")
    entry.write_bytes(damage)
    assert find(b"same", "a.o")[0].unread == EVICTED


def test_the_limit_evicts_the_oldest_and_never_half_of_a_disagreement(tmp_path):
    store("with.o", b"same", [MARKED])
    store("without.o", b"same", [PLAIN])
    for age, entry in enumerate((tmp_path / "cache").rglob("*.json")):
        os.utime(entry, (age, age))
    store("new.o", b"newer", [MARKED])
    cache.trim(2 * cache.BLOCK)
    assert cache.usage().entries == 1
    assert (find(b"newer"), find(b"same")) == ((MARKED,), None)


def test_storing_keeps_to_the_limit(monkeypatch):
    monkeypatch.setenv("KEEPMARK_CACHE_LIMIT", "40K")
    for number in range(30):
        store("a.o", b"%d" % number, [PLAIN])
    assert cache.usage() == (10, 40 * 1024)


def test_the_cache_command(project):
    store("a.o", b"same", [MARKED])
    assert "1 entries" in project.run("keepmark cache").stdout
    assert json.loads(project.run("keepmark cache clear --format json").stdout)["entries"] == 0
    assert find(b"same", "a.o")[0].unread == EVICTED
    refused = project.run("keepmark cache", status=2, env={"KEEPMARK_CACHE_LIMIT": "lots"})
    assert "KEEPMARK_CACHE_LIMIT=lots: not a size" in refused.stderr
