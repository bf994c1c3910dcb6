"""pytest passes over some folders and file names in silence."""

import re
import sys
from pathlib import Path

from support import Project

ROOT = Path(__file__).parent.parent


def test_every_file_that_holds_a_test_is_collected():
    listed = Project(ROOT).run(
        [sys.executable, "-m", "pytest", "--collect-only", "-qq", "-p", "no:cacheprovider"]
    )
    collected = set(re.findall(r"(?m)^(\S+\.py): \d+$", listed.stdout))
    files = (path for path in ROOT.glob("tests/**/*.py") if re.search(r"(?m)^def test_", path.read_text()))
    assert collected == {str(path.relative_to(ROOT)) for path in files}
