import re

import pytest

from elf_links import findings_of

API = "int api_run(void) { return 1; } static int api_helper(void) { return 2; } int (*p)(void) = api_helper;"
HOST = {
    "host.c": """
        #include <dlfcn.h>
        int host_log(void) { return 0; }
        int main(void) { return !dlopen("./plugin.so", RTLD_NOW); }
    """,
    "plugin.c": "#include <stdlib.h>\nint host_log(void); int start(void) { return host_log() + rand(); }",
}


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ("-fvisibility=hidden api.c", "hidden visibility"),
        ("-fvisibility=hidden -flto -O2 api.c", "visibility"),
        ("api.c -Wl,--version-script=v.map", "the version script v.map makes it local"),
        ("-flto -O2 api.c -Wl,--version-script=v.map", "the version script v.map makes it local"),
        ("-u api_run libapi.a -Wl,--exclude-libs,ALL", "`--exclude-libs` hides all that comes from libapi.a"),
        ("libapi.a", "libapi.a(api.o)"),
    ],
)
def test_what_hid_an_export(project, inputs, cause):
    project.write({"api.c": API, "v.map": "{ local: *; };", "keepmark.toml": 'exports = ["api_*"]'})
    project.build("gcc -fPIC -c api.c").run("ar rcs libapi.a api.o")
    [found] = findings_of(project.build(f"gcc -shared -fPIC {inputs} -o app"), "not-exported")
    assert (found["name"], found["severity"]) == ("api_run", "error")
    assert cause in found["message"]


def test_exact_names_must_exist_and_be_external(project):
    project.write({"api.c": API, "keepmark.toml": 'exports = ["api_run", "api_helper", "api_rum"]'})
    found = findings_of(project.build("gcc -shared -fPIC api.c -o app"), "not-exported")
    assert {each["name"]: each["fix"] for each in found} == {
        "api_helper": "Remove `static`.",
        "api_rum": "Did you mean `api_run`?",
    }


@pytest.mark.parametrize("options", ["", "-O2 -flto", "-ffunction-sections -Wl,--gc-sections"])
def test_the_fix_lets_a_plugin_load(project, options):
    project.write(HOST).build("gcc -shared -fPIC plugin.c -o plugin.so", f"gcc {options} host.c -o app")
    project.run("./app", status=1)
    [found] = findings_of(project, "not-exported", "--plugin plugin.so")
    assert found["name"] == "host_log"
    project.build(f"gcc {options} host.c {re.findall('`(.*?)`', found['fix'])[0]} -o app").run("./app")
    assert findings_of(project, "not-exported", "--plugin plugin.so") == []


def test_a_plugins_own_library_may_define_the_name(project):
    project.write(HOST | {"lib/log.c": "int host_log(void) { return 0; }"}).build(
        "gcc -shared -fPIC lib/log.c -o lib/liblog.so",
        "gcc -shared -fPIC plugin.c -Llib -llog -Wl,-rpath,$ORIGIN/lib -o plugin.so",
        "gcc host.c -o app",
    ).run("./app")
    assert findings_of(project, "not-exported", "--plugin plugin.so") == []
    (project.path / "lib/liblog.so").unlink()
    [found] = findings_of(project, "not-exported", "--plugin plugin.so")
    assert found["severity"] == "note"
    assert "needs an ELF shared library" in project.run("keepmark check app --plugin host.c", status=2).stderr


def test_exports_that_cannot_be_read_do_not_pass(project):
    project.write({"api.c": API, "keepmark.toml": 'exports = ["api_run"]'})
    project.build("x86_64-w64-mingw32-gcc -shared api.c -o app.dll")
    assert [each["code"] for each in project.json("check app.dll")["findings"]] == ["incomplete"]
