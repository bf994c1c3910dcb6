import shutil

import pytest

from support import Project


@pytest.fixture
def released(firmware, tmp_path):
    """The firmware's images, away from their records."""
    for name in ("fw.elf", "quiet.elf"):
        shutil.copy(firmware.path / name, tmp_path)
    return Project(tmp_path)
