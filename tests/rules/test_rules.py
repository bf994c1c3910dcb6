"""Each folder CODE/CASE is a small project with the fault CODE, its expected output and its fixed form.

| File | Holds |
| --- | --- |
| case.toml | `build`, a list of commands; `check`, the arguments of `keepmark check` (default: `app`) |
| | `proof`, a command that fails until the fault is gone; `[fixed]`, with another `build` |
| | `mends = true` if `keepmark fix` must mend it alone |
| expected.txt | What `keepmark check` prints. `KEEPMARK_UPDATE=1` writes it anew |
| fixed/ | The files that differ in the fixed form |

To test one rule: pytest tests/rules -k CODE
"""

import ast
import os
import re
import shlex
import shutil
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from fixes import with_options

from keepmark import checks
from keepmark.gate.rules import RULES
from support import need

HERE = Path(__file__).parent
CASES = sorted(path.parent for path in HERE.glob("*/*/case.toml"))
RULE_FILES = sorted(Path(checks.__file__).parent.glob("*.py"))
each_case = pytest.mark.parametrize("folder", CASES, ids=lambda each: f"{each.parent.name}/{each.name}")


def case_in(folder):
    return {"check": "app"} | tomllib.loads((folder / "case.toml").read_text())


def build(project, commands):
    """Only the last command may fail, as a link does."""
    for command in commands:
        need(shlex.split(command)[0])
        is_watched = not command.startswith("env -i")
        project.run("keepmark run -- " * is_watched + command, status=None if command == commands[-1] else 0)


def is_proved(project, case):
    return project.run(["sh", "-c", case["proof"]], status=None).returncode == 0


def without_versions(text):
    """Toolchains differ in their versions and folders, and rustc in its hashes."""
    text = re.sub(r"(gcc|clang|lld|GNU ld) \d[\d.]*", r"\1", text)
    return re.sub(r"(?<![\w.])/(usr|lib)[\w./+-]*/", "", text)


@each_case
def test_the_fault_is_found_and_its_fixed_form_passes(project, folder):
    case, code = case_in(folder), folder.parent.name
    shutil.copytree(folder, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("fixed"))
    build(project, case["build"])
    printed = without_versions(project.run(f"keepmark check {case['check']}", status=None).stdout)
    assert f"[{code}]" in printed
    if os.environ.get("KEEPMARK_UPDATE"):
        (folder / "expected.txt").write_text(printed)
    assert printed == (folder / "expected.txt").read_text()
    assert "proof" not in case or not is_proved(project, case)

    if (folder / "fixed").is_dir():
        shutil.copytree(folder / "fixed", project.path, dirs_exist_ok=True)
    build(project, case.get("fixed", case)["build"])
    left = project.json(f"check {case['check']}")["findings"]
    assert [each for each in left if each["severity"] == "error"] == []
    assert "proof" not in case or is_proved(project, case)


@pytest.mark.parametrize(
    "folder",
    [each for each in CASES if case_in(each).get("mends")],
    ids=lambda each: f"{each.parent.name}/{each.name}",
)
def test_keepmark_fix_mends_it(project, folder):
    case = case_in(folder)
    shutil.copytree(folder, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("fixed"))
    build(project, case["build"])
    fixes = project.json(f"fix {case['check']} --unsafe")["fixes"]
    assert fixes and all(each["edits"] or each["link"] or each["compile"] for each in fixes)
    build(project, list(map(shlex.join, with_options(list(map(shlex.split, case["build"])), fixes))))
    project.run(f"keepmark check {case['check']}")
    assert is_proved(project, case)


def text_of(folder, is_fixed):
    """Its files and commands, with a compiler's version left out of its name."""
    case = case_in(folder)
    paths = folder.glob("fixed/*" if is_fixed else "*")
    commands = case.get("fixed", case)["build"] if is_fixed else case["build"]
    files = (path.read_text() for path in paths if path.is_file() and path.name != "case.toml")
    return "\n".join([*files, *commands]).replace("clang-22", "clang")


@pytest.mark.parametrize("rule", RULES, ids=lambda each: each.find.__module__.rpartition(".")[2])
def test_the_examples_in_a_rules_text_come_from_one_of_its_cases(rule):
    text = import_module(rule.find.__module__).__doc__
    bad, good = (
        [line.strip() for line in re.search(rf"(?m)^{heading}:\n\n((?:    .*\n|\n)+)", text)[1].splitlines()]
        for heading in ("Bad", "Good")
    )
    folders = [each for each in CASES if each.parent.name in {code.name for code in rule.codes}]
    assert any(
        all(line in text_of(each, False) for line in bad)
        and all(line in text_of(each, True) for line in good)
        for each in folders
    )


@pytest.mark.parametrize("path", RULE_FILES, ids=lambda each: each.name)
def test_rules_see_items_and_not_columns(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert not imported & {"numpy", "re"}
    assert "record" not in {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def test_the_manuals_reference_is_the_rules_own_text(project):
    page, printed = (
        HERE.parents[1] / "docs/findings.md",
        project.run("keepmark explain --format markdown").stdout,
    )
    if os.environ.get("KEEPMARK_UPDATE"):
        page.write_text(printed)
    assert page.read_text() == printed
