import os
import shlex
import sysconfig

import pytest

pytest.register_assert_rewrite("elf_links", "support")

from samples import FIRMWARE, ODD_FILE, ODD_PROJECT, SPLIT, firmware_commands  # noqa: E402
from support import Project  # noqa: E402

os.environ["KEEPMARK_TRACEBACK"] = "1"
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def project(tmp_path, request):
    """The tests of watching are about processes, so there each command starts as a user's would."""
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project", may_fork=request.path.parent.name != "watch")


@pytest.fixture(scope="session")
def firmware(tmp_path_factory):
    """fw.elf, whose one assert() brings in the heap; and quiet.elf, built with -DNDEBUG."""
    project = Project(tmp_path_factory.mktemp("firmware")).write(FIRMWARE)
    return project.build(*firmware_commands("quiet.elf", "-DNDEBUG"), *firmware_commands("fw.elf"))


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """`app`, with markup in the names of a symbol and a file; and `plain`, which lacks them."""
    project = Project(tmp_path_factory.mktemp("odd")).write(ODD_PROJECT)
    driver = f"clang-22 -O1 {SPLIT} -fuse-ld=lld -Wl,--gc-sections"
    return project.build(f"{driver} plain.c -o plain", f"{driver} {shlex.quote(ODD_FILE)} -o app")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("KEEPMARK_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, with KEEPMARK_NO_SKIPS set: {report.longrepr}"
    return report
