"""A target attribute changes the code that the back end makes, or is refused."""

import runpy
from pathlib import Path

import pytest

from keepmark import ir
from support import need

ARM = "armv7a-none-eabi"


@pytest.mark.parametrize("version", [14, 22])
@pytest.mark.parametrize(
    ("target", "attribute", "instruction"),
    [
        (ARM, "long-calls", "blx\tr"),
        (ARM, "'\"long-calls\"'", "blx\tr"),
        (ARM, "thumb", ".thumb_func"),
        (ARM, "cpu=cortex-a15", "sdiv"),
        ("x86_64-linux-gnu", "cpu=haswell", "popcnt"),
        ("x86_64-linux-gnu", "+popcnt", "popcnt"),
    ],
)
def test_options_change_the_code(project, version, target, attribute, instruction):
    project.write({"a.c": "int g(int); int f(int a, int b) { return g(a / b) + __builtin_popcount(b); }"})
    project.run(f"clang-{version} --target={target} -O1 -S -emit-llvm a.c")
    project.run(f"keepmark ir attrs a.ll --add {attribute} -o b.ll")
    before, after = (project.run(f"llc-{version} {name} -o -") for name in ("a.ll", "b.ll"))
    assert instruction not in before.stdout and instruction in after.stdout and after.stderr == ""


@pytest.mark.parametrize(
    ("triple", "edit", "message"),
    [
        ("x86_64", "f['long-calls'] = True", "no feature 'long-calls' for x86_64"),
        ("x86_64", "f['cpu'] = 'cortex-a8'", "no processor 'cortex-a8' for x86_64"),
        ("x86_64", "f['target-cpu'] = 'haswel'", "is it haswell"),
        ("x86_64", "m.llvm_version = 14; f['target-cpu'] = 'znver4'", "LLVM 14 has no processor"),
        ("x86_64", "f.features['neon'] = True", "no feature 'neon'"),
        ("x86_64", "f['target-features'] = 'avx2'", r"write \+avx2"),
        ("x86_64", "f['avx2'] = True", r"write \+avx2"),
        (ARM, "f['fpu'] = 'neon'", "ignores the attribute fpu"),
        (ARM, "m.functions['g'].attributes['thumb'] = True", "only a definition"),
        (ARM, "m.functions['f'].call_sites[0].attributes['long-calls'] = True", "only a definition"),
        (ARM, "m.functions['f'].call_sites[0].attributes['target-cpu'] = 'cortex-a8'", "on a call"),
        ("thumbv7m-none-eabi", "f['arm'] = True", "can only run Thumb"),
        (ARM, "f['zexted'] = 'i8'", "a parameter or result wider than i8"),
        (ARM, "m.functions['g'].return_attributes['zexted'] = 'i32'", "wider than i32"),
    ],
)
def test_what_the_back_end_would_ignore_is_refused(parse, triple, edit, message):
    module = parse(f"""
        target triple = "{triple}"
        declare i32 @g()
        define void @f() {{ call i32 @g() ret void }}
    """)
    before = module.text()
    with pytest.raises(ir.IRError, match=message):
        exec(edit, {"m": module, "f": module.functions["f"].attributes})
    assert module.text() == before


def test_the_command_passes_over_declarations_unless_it_has_nothing_else(project):
    project.write(
        {"a.ll": f'target triple = "{ARM}"\ndeclare void @f1()\ndefine void @f2() {{ ret void }}\n'}
    )
    project.run("keepmark ir attrs a.ll --function f* --add thumb -o b.ll")
    assert [len(each.attributes) for each in ir.load(project.path / "b.ll").functions.values()] == [0, 1]
    for choice in ("--function f1 --add thumb", "--function f1 --enable-feature neon"):
        assert "defined here" in project.run(f"keepmark ir attrs a.ll {choice} -o b.ll", status=2).stderr


def test_the_table_has_the_names_that_llc_lists():
    need("llc-14", "llc-22")
    script = runpy.run_path(str(Path(__file__).parents[1] / "target_names.py"))
    assert script["TABLE"].read_text() == script["table"]()


def test_extended_results_and_arguments_fold_comparisons(parse, through_llvm):
    module = parse("""
        declare "zexted"="i8" i32 @declared()
        declare i32 @plain(i32)
        define i1 @f(i32 %x) {
          %a = call i32 @declared()
          %b = call "zexted"="i8" i32 @plain(i32 "sexted"="i8" %x)
          %both = or i32 %a, %b
          %large = icmp ugt i32 %both, 255
          ret i1 %large
        }
    """)
    ir.run_passes(module, ir.parse_passes("ext-to-range"))
    assert module.functions["f"].call_sites[1].argument_attributes(0)["range"] == "i32 -128, 128"
    assert "ret i1 false" in through_llvm(module, passes="instcombine").text()


def test_a_new_function_keeps_the_features_that_a_tuned_one_shares(parse):
    lists = ["+d,+m,-c,-zbb", "+d,+m,-c,-zbb", "+d,+m,+zbb,-c,-v"]
    text = (
        f'define void @f{n}() "target-features"="{each}" {{\n  ret void\n}}' for n, each in enumerate(lists)
    )
    assert parse("\n".join(text)).define("new", "void").attributes["target-features"] == "+d,+m,-c,-zbb"
