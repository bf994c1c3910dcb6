"""`allow` by file excuses the calls of a forbidden function in that file, and no others."""

import pytest

from elf_links import SPLIT

CALLER = "#include <stdlib.h>\nvoid *%s(void) { return malloc(1); }\n"
FILES = {
    "vendor/v.c": CALLER % "theirs",
    "mine.c": CALLER % "mine",
    "a.c": "void *theirs(void), *mine(void);\nint main(void) { return theirs() == mine(); }\n",
}
ALLOW = '{ code = "forbidden-present", file = "%s", reason = "known" }'


def write_policy(project, rest, *files):
    project.write({"keepmark.toml": f"{rest}\nallow = [{', '.join(ALLOW % each for each in files)}]\n"})


@pytest.mark.parametrize("options", ["", "-g", f"-g {SPLIT} -Wl,--gc-sections"])
@pytest.mark.parametrize("order", ["mine.c vendor/v.c", "vendor/v.c mine.c"])
def test_each_caller_needs_an_entry(project, options, order):
    project.write(FILES).build(f"gcc {options} a.c {order} -o app")
    for rest in ('ban = ["heap"]', 'forbid = ["malloc"]\nvendor = ["vendor"]'):
        write_policy(project, rest, "vendor/*")
        assert [each["file"] for each in project.json("check app")["findings"]] == ["mine.c"]
        write_policy(project, rest, "vendor/*", "mine.c")
        assert project.json("check app")["findings"] == []


def test_an_inlined_copy_counts_beside_the_whole_function(project):
    project.write(
        {
            "risky.h": "extern volatile int n;\ninline void risky(void) { n++; }\n",
            "vendor/v.c": '#include "../risky.h"\nvolatile int n;\nextern void risky(void);\n'
            "void (*volatile hook)(void) = risky;\n",
            "mine.c": '#include "risky.h"\nint main(void) { risky(); return 0; }\n',
        }
    ).build("gcc -g -O2 vendor/v.c mine.c -o app")
    write_policy(project, 'forbid = ["risky"]', "vendor/*")
    assert [each["file"] for each in project.json("check app")["findings"]] == ["mine.c"]


def test_the_fix_names_your_own_call_although_a_vendor_has_one_too(project):
    project.write(FILES | {"keepmark.toml": 'forbid = ["malloc"]\nvendor = ["vendor"]'})
    [finding] = project.build("gcc -g a.c vendor/v.c mine.c -o app").json("check app")["findings"]
    assert "`mine`" in finding["fix"]
