import os
import sysconfig

import pytest

pytest.register_assert_rewrite("elf_links", "support")

from support import Project  # noqa: E402

os.environ["KEEPMARK_TRACEBACK"] = "1"
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("KEEPMARK_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, with KEEPMARK_NO_SKIPS set: {report.longrepr}"
    return report
