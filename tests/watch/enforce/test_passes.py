"""`run --passes`: IR passes within a real compile."""

import shutil

import pytest

PASSES = """
    class Nothing:
        def apply(self, module, report):
            pass

    class Answer:
        def apply(self, module, report):
            module.replace("answer", module.add("@better = constant i32 42"))

    class Broken:
        def apply(self, module, report):
            raise ValueError("no good")
"""
FILES = {
    "passes.py": PASSES,
    "a.h": "extern const int answer;\n",
    "a.c": """
        #include "a.h"
        int main(void) { int unused; return *(volatile const int *)&answer; }
        const int answer = 1;
    """,
}


@pytest.mark.parametrize(
    "command",
    [
        "clang-22 -O2 -Wall -g -gsplit-dwarf -MD -MP --coverage -c a.c -o out.o",
        "clang-14 -O0 -Wall -g -fsanitize=undefined -MMD -MF deps -MT target -c a.c",
        "clang-22 -O2 -fno-integrated-as -c a.c",
        "clang-22 -O2 -S a.c",
        "clang-cl-22 /O2 /Brepro /showIncludes /c a.c",
    ],
)
def test_a_pass_that_does_nothing_changes_no_product(project, command):
    outcomes = []
    for launcher in ("", "keepmark run --passes passes.py:Nothing "):
        shutil.rmtree(project.path)
        done = project.write(FILES).run(launcher + command, env={"PYTHONDONTWRITEBYTECODE": "1"})
        outcomes.append(
            (done.stdout, done.stderr, {path.name: path.read_bytes() for path in project.path.iterdir()})
        )
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("cc", ["clang-22 -O2", "clang-14 -O2 -flto=thin -fuse-ld=lld"])
def test_a_users_pass_changes_the_program(project, cc):
    project.write(FILES | {"sub/Makefile": f"../app: ../a.c\n\t{cc} $< -o $@\n"})
    project.build("make -C sub", options="--passes passes.py:Answer")
    project.run("./app", status=42)


def test_thin_lto_keeps_its_summary(project):
    project.write(FILES).build("clang-22 -O2 -flto=thin -c a.c", options="--passes strip-annotations")
    assert "<GLOBALVAL_SUMMARY_BLOCK" in project.run("llvm-bcanalyzer-22 --dump a.o").stdout


def test_annotation_passes_run_before_the_optimiser(project):
    project.write(
        {"a.c": '__attribute__((annotate("a"))) static int f(void) { return 0; } int main() { return f(); }'}
    )
    project.build("clang-22 -O2 -c a.c", options="--passes strip-annotations")
    assert " f\n" not in project.run("nm a.o").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--passes passes.py:Broken clang-22", "the pass Broken failed: ValueError: no good"),
        ("--passes retain gcc", "--passes needs clang"),
    ],
)
def test_a_failure_leaves_no_object(project, arguments, message):
    project.write(FILES).run("gcc -c a.c")
    assert message in project.run(f"keepmark run {arguments} -c a.c", status=2).stderr
    assert not (project.path / "a.o").exists()


def test_an_unknown_pass_is_refused_before_the_build(project):
    assert "unknown pass 'nope'" in project.run("keepmark run --passes nope touch ran", status=2).stderr
    assert not (project.path / "ran").exists()


def test_a_faulty_source_fails_in_the_compilers_words(project):
    done = project.write({"a.c": "int x = ;\n"}).run("keepmark run --passes retain clang-22 -c a.c", status=1)
    assert done.stderr == project.run("clang-22 -c a.c", status=1).stderr


@pytest.mark.parametrize("options", ["-g", "-flto=thin"])
def test_arc_passes_see_inlined_code_and_take_the_place_of_llvms(project, options):
    source = """
        void use(void);
        static void hold(id x) { id y = x; (void)y; }
        void f(__unsafe_unretained id x) { hold(x); use(); }
    """
    project.write({"a.m": source})
    compile_to_ir = f"clang-22 -O2 {options} -fobjc-arc -fobjc-runtime=gnustep-2.2 -S -emit-llvm a.m"
    project.run(f"{compile_to_ir} -mllvm -enable-objc-arc-opts=false -o none.ll")
    project.build(f"{compile_to_ir} -o ours.ll", options="--passes arc,arc-contract,arc-lower")
    none, ours = ((project.path / name).read_text() for name in ("none.ll", "ours.ll"))
    assert "call ptr @llvm.objc.retain" in none
    assert "call ptr @objc_retain" not in ours and "call ptr @llvm.objc" not in ours
    assert "@hold" not in ours
