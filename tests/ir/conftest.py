import subprocess
import textwrap

import pytest

from keepmark import ir
from support import need


@pytest.fixture
def parse():
    return lambda text, name="t.ll": ir.parse(textwrap.dedent(text).lstrip("\n"), name)


@pytest.fixture
def through_llvm():
    """A module as one release of LLVM reads, verifies and prints it."""

    def run(module, version=22, passes="verify"):
        need(f"opt-{version}")
        text = module.text().encode("utf-8", "surrogateescape")
        done = subprocess.run([f"opt-{version}", "-S", f"-passes={passes}"], input=text, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b""), module.text()
        return ir.parse(done.stdout)

    return run
