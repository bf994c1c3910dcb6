"""Small real builds with known answers. Each folder of cases/ has a case.toml.

Files that several cases share are links into cases/common.
`build` lists commands and `image` is what they link; the group `enforce` is built with `--enforce`.
Each `expect` gives a definition's `fate` and `cause` (or several that are right), names that its chain passes
(`via`), whether it is `marked`, its `file` where two share the name, and `bytes` that the image holds exactly
when it is kept. Each `finding` gives the code and line of one that `check` must report.
"""

import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from copies import differences

from elf_links import printed_region_use, region_use
from support import need

CASES = sorted(path.parent for path in Path(__file__).parent.glob("cases/*/case.toml"))


def is_named(item, name):
    return any(each == name or each.endswith(f"::{name}") for each in (item["name"], *item["aliases"]))


def build(project, folder, case, launcher):
    shutil.rmtree(project.path)
    shutil.copytree(folder, project.path)
    messages = []
    for command in case["build"]:
        need(tool := shlex.split(command)[0], *(["mold"] if "=mold" in command else []))
        done = project.run(command if "ar" in tool.split("-") else f"{launcher} {command}")
        messages.append(done.stdout + done.stderr)
    files = sorted(path for path in project.path.rglob("*") if path.suffix != ".keepmark")
    return files, messages, (project.path / case["image"]).read_bytes()


def assert_holds(expect, definitions):
    found = [each for each in definitions if is_named(each, expect["symbol"])]
    found = [each for each in found if (each["file"] or "").endswith(expect.get("file", ""))]
    assert found, expect
    causes = expect.get("cause", found[0]["cause"])
    assert found[0]["fate"] == expect["fate"], expect
    assert found[0]["cause"] in ([causes] if isinstance(causes, str) else causes), expect
    assert found[0]["chain"] if expect["fate"] == "kept" else found[0]["fix"]
    steps = iter(found[0]["chain"])
    assert all(any(is_named(step, name) for step in steps) for name in expect.get("via", [])), expect


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(project, folder):
    case = tomllib.loads((folder / "case.toml").read_text())
    is_enforced = case["group"] == "enforce"
    plain = build(project, folder, case, "")
    watched = build(project, folder, case, f"keepmark run {'--enforce' * is_enforced} --")
    unchanged = 1 if is_enforced else 2 if case["group"] == "coff" else 3  # a COFF image has a time stamp
    assert watched[:unchanged] == plain[:unchanged]

    if folder.name.startswith("cm-"):
        assert region_use(project, case["image"]) == printed_region_use(
            project, shlex.split(case["build"][-1])
        )

    if watched[2].startswith(b"\x7fELF"):
        assert differences(project.path / case["image"]) == []

    report = project.json(f"check {case['image']}")
    assert report["unexplained"] == 0
    for wanted in case.get("finding", []):
        assert any(wanted.items() <= finding.items() for finding in report["findings"])
    lost = {
        each["symbol"] for each in case["expect"] if each["fate"] == "lost" and each.get("cause") != "folded"
    }
    errors = {finding["name"] for finding in report["findings"] if finding["severity"] == "error"}
    assert not errors & {each["symbol"] for each in case["expect"]} - lost
    for expect in case["expect"]:
        assert_holds(expect, project.json(f"why {case['image']} '{expect['symbol']}'")["definitions"])
        if expect["marked"]:
            assert_holds(expect, report["marks"])
        if "bytes" in expect:
            assert (expect["bytes"].encode() in watched[2]) == (expect["fate"] == "kept")
