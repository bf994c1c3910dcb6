"""A real run never goes deeper than a bounded figure, and comes close when it takes every path."""

import pytest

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
