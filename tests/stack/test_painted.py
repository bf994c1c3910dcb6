"""A real run never goes deeper than a bounded figure, and comes close when it takes every path."""

import pytest

import detours
from emulated import TARGETS
from painted import trial
from support import need


@pytest.mark.parametrize("level", ["-Os", "-O2"])
@pytest.mark.parametrize("name", TARGETS)
def test_a_run_stays_just_under_the_figure(tmp_path, name, level):
    need(TARGETS[name].compiler.split()[0], TARGETS[name].emulator.split()[0])
    row, run = trial(tmp_path, name, f"{name} {level}", level)
    assert row.unbounded == []
    assert run <= row.worst <= run * 1.25


@pytest.mark.parametrize("name", TARGETS)
def test_no_detour_hides_a_call(tmp_path, name):
    need(TARGETS[name].compiler.split()[0], TARGETS[name].emulator.split()[0], "clang-22")
    rows = detours.trial(tmp_path, name, name, "-O2", count=14)
    assert len(rows) == 14
    assert [each for each, row in rows.items() if row.bounded and row.worst < detours.DEPTH] == []
