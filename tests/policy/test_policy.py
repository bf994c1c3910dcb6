import json
from urllib.parse import unquote

import attrs
import pytest
import sarif_om

from keepmark.errors import KeepmarkError
from keepmark.policy.model import Budgeted
from keepmark.policy.reader import read_policy
from samples import ODD_FILE

QUIET = 'allow = ["debug_*"]\n'
SARIF_CLASSES = {
    "runs": sarif_om.Run,
    "tool": sarif_om.Tool,
    "driver": sarif_om.ToolComponent,
    "rules": sarif_om.ReportingDescriptor,
    "results": sarif_om.Result,
    "message": sarif_om.Message,
    "locations": sarif_om.Location,
    "logicalLocations": sarif_om.LogicalLocation,
    "physicalLocation": sarif_om.PhysicalLocation,
    "artifactLocation": sarif_om.ArtifactLocation,
    "region": sarif_om.Region,
    "fixes": sarif_om.Fix,
    "description": sarif_om.Message,
    "artifactChanges": sarif_om.ArtifactChange,
    "replacements": sarif_om.Replacement,
    "deletedRegion": sarif_om.Region,
    "insertedContent": sarif_om.ArtifactContent,
    **dict.fromkeys(["shortDescription", "fullDescription", "help"], sarif_om.MultiformatMessageString),
}


@pytest.fixture
def gate(project, firmware):
    """Checks the firmware under a keepmark.toml that stands in the folder above."""

    def check(policy, image="fw.elf", status=1, form="json"):
        project.write({"keepmark.toml": policy, "build/.keep": ""})
        below = type(project)(project.path / "build")
        done = below.run(["keepmark", "check", firmware.path / image, "--format", form], status)
        return done.stderr if status == 2 else json.loads(done.stdout)

    return check


def codes(check):
    return [(finding["code"], finding["name"]) for finding in check["findings"]]


def test_a_forbidden_symbol_fails_with_its_chain(gate):
    policy = QUIET + 'forbid = ["_malloc_r"]'
    (finding,) = gate(policy)["findings"]
    assert (finding["code"], finding["severity"]) == ("forbidden-present", "error")
    assert "main -> ring_push -> __assert_func -> " in finding["message"]
    assert finding["file"].endswith("ring.c")
    assert "Remove the reference from `ring_push`" in finding["fix"]
    assert gate(policy, "quiet.elf", status=0)["findings"] == []


def test_a_glob_forbids_each_definition_once(gate):
    assert codes(gate(QUIET + 'forbid = ["f*printf"]')) in [
        [("forbidden-present", n)] for n in ("fprintf", "fiprintf")
    ]


def test_a_missing_requirement_says_why(gate):
    policy = QUIET + 'require = [\n"vector_table", "Reset_*", "stack_top",\n"debug_banner",\n"vectr_table"]'
    lost, misspelt = sorted(gate(policy)["findings"], key=lambda finding: finding["name"])
    assert lost["code"] == misspelt["code"] == "required-missing"
    assert "unreferenced" in lost["message"]
    assert (misspelt["file"], misspelt["line"]) == ("../keepmark.toml", 5)
    assert "`vector_table`" in misspelt["fix"]


def test_allow_excuses_a_loss_and_is_reported_if_it_matches_nothing(gate):
    assert codes(gate("")) == [("unreferenced", "debug_banner")]
    check = gate('allow = ["debug_*", "trace_*"]', status=0)
    assert codes(check) == [("unused-allow", "trace_*")]
    assert "lost" in [mark["fate"] for mark in check["marks"]]


def test_budgets_hold_to_the_byte(gate, firmware):
    sizes = firmware.json("size fw.elf --top 1")
    total, ram = sizes["total"], sizes["regions"][1]["used"]
    gate(f"{QUIET}[budget]\ntotal = {total}\nRAM = {ram}", status=0)
    check = gate(f'{QUIET}[budget]\ntotal = {total - 1}\nflash = "64 KiB"\nram = {ram - 1}')
    assert [(each["code"], each["name"], each["line"]) for each in check["findings"]] == [
        ("over-budget", "total", 3),
        ("over-budget", "ram", 5),
    ]
    assert "unknown key 'budget.FLSH' (did you mean `FLASH`?)" in gate("budget.FLSH = 1", status=2)


def test_names_match_whole_and_imports_count(project):
    source = """
        #include <stdio.h>
        namespace pool { __attribute__((noinline)) void release() { puts("gone"); } }
        int main() { pool::release(); }
    """
    policy = 'forbid = ["release", "puts"]\nrequire = ["pool::release"]'
    project.write({"a.cpp": source, "keepmark.toml": policy})
    done = project.run("keepmark check --format json -- g++ -O1 a.cpp", status=1)
    assert codes(json.loads(done.stdout)) == [("forbidden-present", "puts")]


@pytest.mark.parametrize(
    ("text", "size"),
    [('"64 KiB"', 65536), ('"64K"', 65536), ('"64 kB"', 64000), ('"1.5 MiB"', 3 << 19), ("0x100", 256)],
)
def test_sizes_have_units(tmp_path, text, size):
    (tmp_path / "p").write_bytes(f"\ufeff[budget]\r\ntotal = {text}\r\n".encode())
    assert read_policy(str(tmp_path / "p")).budget == {Budgeted("total"): size}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (b'forbidd = ["a"]', "unknown key 'forbidd' .did you mean `forbid`"),
        (b'forbid = "a"', "must be a list"),
        (b"require = [1]", "must be a list"),
        (b"budget = 3", "must be a table"),
        (b'[budget]\nforbid = ["a"]', "move it above"),
        (b'budget.total = "big"', "must be a size"),
        (b"budget.total = -1", "must be a size"),
        (b"budget.total = true", "must be a size"),
        (b"forbid = [", "not valid TOML"),
        (b"budget" + b".a" * 5000 + b" = 1", "more than 100 parts"),
        (b"\xff\xfe", "not valid TOML"),
    ],
)
def test_a_bad_policy_is_refused(tmp_path, text, complaint):
    (tmp_path / "p").write_bytes(text)
    with pytest.raises(KeepmarkError, match=complaint):
        read_policy(str(tmp_path / "p"))


def as_sarif(model, fields):
    """Builds the classes that are generated from the SARIF schema, which refuse unknown and missing keys."""
    names = {field.metadata["schema_property_name"]: field.name for field in attrs.fields(model)}

    def built(key, value):
        if isinstance(value, list):
            return [built(key, each) for each in value]
        is_nested = isinstance(value, dict) and key not in ("properties", "originalUriBaseIds")
        return as_sarif(SARIF_CLASSES[key], value) if is_nested else value

    return model(**{names[key]: built(key, value) for key, value in fields.items()})


def test_sarif_fits_the_standards_model(gate):
    policy = 'forbid = ["_malloc_r"]\nallow = ["nothing"]\nbudget.total = 1'
    log = as_sarif(sarif_om.SarifLog, gate(policy, form="sarif"))
    assert log.version == "2.1.0"
    (run,) = log.runs
    assert {(run.tool.driver.rules[result.rule_index].id, result.level) for result in run.results} == {
        ("forbidden-present", "error"),
        ("over-budget", "error"),
        ("unreferenced", "error"),
        ("unused-allow", "note"),
    }


def test_sarif_paths_are_uris_from_the_top_of_the_repository(odd):
    log = json.loads(odd.run("keepmark check app --format sarif", status=1).stdout)
    (result,) = log["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert unquote(place["artifactLocation"]["uri"]) == ODD_FILE != place["artifactLocation"]["uri"]
    assert place["region"] == {"startLine": 4}


def test_a_cxx_name_means_the_function_as_a_call_spells_it(project):
    source = """
        namespace std { inline namespace __cxx11 { int stoi(int x) { return x; } } }
        template <class T> struct Pool { T take(T x) { return x; } };
        namespace { int helper(int x) { return x; } }
        int main(int count, char **) { return std::stoi(count) + Pool<int>().take(count) + helper(count); }
    """
    names = '["std::stoi", "Pool::take", "helper"]'
    project.write({"a.cpp": source, "keepmark.toml": f"forbid = {names}\n"}).build("g++ a.cpp -o app")
    assert len(project.json("check app")["findings"]) == 3
    project.write({"keepmark.toml": f"require = {names}\n"}).run("keepmark check app")


@pytest.mark.parametrize(("entry", "meant"), [("{m,c}alloc", '"malloc", "calloc"'), ("api_.*", '"api_*"')])
def test_a_shells_braces_and_a_regular_expression_are_refused(project, entry, meant):
    project.write({"keepmark.toml": f'forbid = ["{entry}"]', "a.c": "int main(void) { return 0; }"})
    assert f"write {meant}" in project.build("gcc a.c -o app").run("keepmark check app", 2).stderr


def test_an_images_table_may_start_with_a_dot(project):
    project.write(
        {"keepmark.toml": '[image."./app"]\nforbid = ["main"]', "a.c": "int main(void) { return 0; }"}
    )
    found = project.build("gcc a.c -o app").json("check app")["findings"]
    assert [each["code"] for each in found] == ["forbidden-present"]


@pytest.mark.parametrize("options", ["", "-g"])
def test_a_required_static_that_was_inlined_is_no_misspelling(project, options):
    source = "volatile int n;\nstatic void step(void) { n++; }\nint main(void) { step(); return 0; }\n"
    project.write({"keepmark.toml": 'require = ["step"]', "a.c": source}).build(
        f"gcc -O2 {options} a.c -o app"
    )
    assert "Mark it `__attribute__((used))`" in project.run("keepmark check app", 1).stdout
    project.write({"a.c": source.replace("static", "__attribute__((used, retain)) static")})
    project.build(f"gcc -O2 {options} a.c -o app").run("keepmark check app")
