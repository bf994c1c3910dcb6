import itertools

import pytest

from keepmark import ir
from keepmark.ir.marker import MARKER


def flagged(name, *flags):
    nodes = "".join(f"!{n} = !{{{flag}}}\n" for n, flag in enumerate(flags))
    return ir.parse(
        f"!llvm.module.flags = !{{{', '.join(f'!{n}' for n in range(len(flags)))}}}\n{nodes}", name
    )


def flags_of(module):
    return sorted((flag.key, flag.behaviour, flag.text) for flag in module.flags.all())


def flag(behaviour, value):
    return f'i32 {behaviour}, !"k", ' + (
        f"!{{i32 {value}, i32 0}}" if behaviour in (5, 6) else f"i32 {value}"
    )


@pytest.mark.parametrize(("first", "second"), list(itertools.product([1, 2, 4, 5, 6, 7, 8], repeat=2)))
def test_each_pair_of_behaviours_merges_as_in_llvm(project, first, second):
    for value in (1, 2, 3) if first == second else (1,):
        modules = [flagged("a.ll", flag(first, 2)), flagged("b.ll", flag(second, value))]
        project.write({module.name: module.text() for module in modules})
        theirs = project.run("llvm-link-22 -S a.ll b.ll", status=None)
        problems = ir.flag_problems(modules)
        assert any(problem.severity == "error" for problem in problems) == bool(theirs.returncode)
        if not theirs.returncode:
            assert flags_of(ir.link(modules, warn=problems.remove)) == flags_of(ir.parse(theirs.stdout))
            assert problems == []


def test_a_requirement_is_checked_after_merging():
    needy = flagged("a.ll", flag(7, 1), 'i32 3, !"need", !{!"k", i32 1}')
    assert len(ir.link([needy, needy]).flags.all()) == 2
    (problem,) = ir.flag_problems([needy, flagged("b.ll", flag(7, 2))])
    assert problem.values == (("1 is required", ("a.ll",)), ("1", ("a.ll",)), ("2", ("b.ll",)))


def test_every_conflict_names_its_files_and_its_option(project):
    project.write({f"{name}.c": f"int {name};" for name in "abc"})
    clang = "clang-22 --target=riscv64-linux-gnu -S -emit-llvm"
    project.run(f"{clang} a.c c.c -mcmodel=small -mabi=lp64d")
    project.run(f"{clang} b.c -mcmodel=medium -mabi=lp64 -fshort-wchar")
    errors = project.run("keepmark ir link a.ll b.ll c.ll -o out.ll", status=1).stderr
    assert not (project.path / "out.ll").exists()
    assert errors.count("keepmark: error:") == 3
    for line in [
        "4 (-fno-short-wchar): a.ll, c.ll",
        "2 (-fshort-wchar): b.ll",
        "(-mabi=lp64): b.ll",
        "-mcmodel=medium",
    ]:
        assert line in errors
    problems = project.json("ir link a.ll b.ll c.ll -o out.ll")["problems"]
    assert {each["subject"]: each["option"] for each in problems} == {
        "wchar_size": "-fshort-wchar",
        "target-abi": "-mabi",
        "Code Model": "-mcmodel",
    }


@pytest.mark.parametrize("version", [14, 22])
def test_turning_branch_protection_off_is_not_silent(project, version):
    project.write({"a.c": "int a(int *p) { return 1; }", "b.c": "int b(int *p) { return 2; }"})
    project.run(f"clang-{version} --target=aarch64-linux-gnu -mbranch-protection=bti -S -emit-llvm a.c")
    project.run("clang-22 --target=aarch64-linux-gnu -S -emit-llvm b.c")
    done = project.run("keepmark ir link a.ll b.ll -o -")
    assert '"branch-target-enforcement" is Min, so this branch protection is turned off' in done.stderr
    assert "not set: b.ll\n  set by -mbranch-protection=bti" in done.stderr
    linked = ir.parse(done.stdout)
    assert linked.flags["branch-target-enforcement"].value == 0
    assert ["branch-target-enforcement" in linked.functions[name].attributes for name in "ab"] == [
        True,
        False,
    ]


def test_a_flag_whose_behaviour_llvm_has_changed_still_merges():
    old, new = flagged("a.ll", 'i32 7, !"PIC Level", i32 2'), flagged("b.ll", 'i32 8, !"PIC Level", i32 1')
    with pytest.warns(ir.LinkWarning, match=r"lowered to 1\n  2 \(-fPIC or -fPIE\): a.ll"):
        assert ir.link([old, new]).flags["PIC Level"].value == 1


def test_old_and_new_arc_modules_link_to_one_marker(project):
    legacy = f"""
        declare void @objc_release(i8*)
        define void @NAME(i8* %x) {{
          call void @objc_release(i8* %x)
          ret void
        }}
        !{MARKER} = !{{!0}}
        !0 = !{{!"mov\\09fp, fp\\09\\09# marker for objc_retainAutoreleaseReturnValue"}}
    """
    project.write({f"{name}.ll": legacy.replace("NAME", name) for name in "ab"})
    project.write({"new.m": "id make(void); void use(id); void c(void) { use(make()); }"})
    project.run("clang-22 --target=arm64-apple-ios12 -fobjc-arc -O1 -S -emit-llvm new.m")
    assert "// marker" in ir.load(project.path / "new.ll").flags[MARKER].value
    linked = ir.link([project.path / name for name in ("a.ll", "new.ll", "b.ll")], warn=lambda _: None)
    assert linked.text().count(MARKER) == 1
    assert linked.flags[MARKER].behaviour is ir.Behaviour.ERROR
    assert [linked.functions[name].references() for name in "ab"] == [["llvm.objc.release"]] * 2

    other = flagged("other.ll", f'i32 1, !"{MARKER}", !"mov r7, r7 // marker"')
    assert [problem.code for problem in ir.flag_problems([linked, other])] == ["flag-conflict"]
