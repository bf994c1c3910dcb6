"""keepmark as it is installed and first met."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy
import pytest

from keepmark import __version__
from keepmark.cli.main import COMMANDS
from support import need

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_the_main_job_outside_the_checkout(project):
    project.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", project.path / "dist"], cwd=ROOT
    )
    (wheel,) = (project.path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(project.path / "site")
    shipped = {
        path.relative_to(ROOT / "src") for path in (ROOT / "src").rglob("*.*") if path.suffix != ".pyc"
    }
    assert {path for path in shipped if not (project.path / "site" / path).exists()} == set()

    # With -S the editable install is out of sight, and only the libraries are borrowed.
    variables = {
        "PYTHONPATH": os.pathsep.join([str(project.path / "site"), str(Path(numpy.__file__).parents[1])])
    }
    keepmark = f"{sys.executable} -S -m keepmark"
    folder = project.run(f"{keepmark} include", env=variables).stdout.strip()
    assert folder.startswith(str(project.path))
    project.write(
        {"a.c": "#include <keepmark.h>\nKEEPMARK_RETAIN static int held;\nint main(void) { return 0; }"}
    )
    done = project.run(f"{keepmark} check -- gcc -I{folder} a.c -Wl,--gc-sections -o app", env=variables)
    assert done.stdout.endswith("1 marked definition: 1 kept, 0 lost. 0 errors, 0 notes.\n")
    project.run(f"{keepmark} report app -o app.html", env=variables)


def test_the_example_shows_what_it_lost(project):
    need("cc", "make")
    shutil.copytree(
        ROOT / "examples/commands", project.path / "example", ignore=shutil.ignore_patterns("out")
    )
    shown = project.run("make -s --no-print-directory -C example").stdout
    assert "[member-not-loaded]" in shown and "`help` is kept [start-stop]" in shown


def test_version(project):
    assert project.run("keepmark --version").stdout == f"keepmark {__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(project, command):
    assert re.search(rf"examples?:\n.*keepmark {command}", project.run(f"keepmark {command} --help").stdout)


@pytest.mark.parametrize(
    ("typed", "offered"), [("ch", "check"), ("why app main --fo", "--format"), ("ir li", "link")]
)
def test_completion_in_bash(project, typed, offered):
    script = f"""
        eval "$(keepmark completion bash)"
        COMP_WORDS=(keepmark {typed}); COMP_CWORD={len(typed.split())}
        COMP_LINE="keepmark {typed}"; COMP_POINT=${{#COMP_LINE}}
        _shtab_keepmark; echo "${{COMPREPLY[@]}}"
    """
    assert project.run(["bash", "-c", script]).stdout.split() == [offered]
