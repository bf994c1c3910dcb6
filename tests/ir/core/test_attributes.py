import pickle
import re
from contextlib import nullcontext

import pytest

from keepmark import ir

SHARED = """
    @v = global i32 0, align 4
    define void @a(ptr noundef %p) #0 {
      call void @b() #1
      ret void
    }
    define void @b() #0 {
      ret void
    }
    declare i8 @c(ptr) cold #1
    attributes #0 = { nounwind alignstack=8 "target-features"="+sse2,-avx" }
    attributes #1 = { "flag" }
"""


def test_sets_are_interned_and_immutable():
    one = ir.AttributeSet.parse('nounwind  memory( read ) "k"="v" "bare"="" align 8')
    assert one is ir.AttributeSet.parse('"bare" align=8 "k"="v" memory(read) nounwind')
    assert one is pickle.loads(pickle.dumps(one))
    assert dict(one) == {"align": "8", "memory": "read", "nounwind": True, "bare": True, "k": "v"}
    assert one.without("k").adding(ir.Attribute("k", "v", is_string=True)) is one
    with pytest.raises(TypeError):
        one["cold"] = True


def test_a_string_is_not_the_keyword_that_it_reads_like(parse):
    attributes = parse(SHARED).functions["b"].attributes
    attributes['"cold"'] = "yes"
    assert "cold" not in attributes
    attributes["cold"] = True
    attributes.add("from_the_future(3)")
    attributes["from_the_future"] = 4
    assert str(attributes).startswith('alignstack(8) cold from_the_future(4) nounwind "cold"="yes"')


def test_groups_are_never_edited_but_are_reused_and_dropped(parse):
    module = parse(SHARED)
    original = module.text()
    a, b = module.functions["a"].attributes, module.functions["b"].attributes
    a["target-cpu"] = "znver4"
    assert "target-cpu" not in b
    assert list(module.attribute_groups) == [0, 1, 2]
    del a["target-cpu"]
    assert module.text() == original

    a["cold"] = b["cold"] = True
    assert a.frozen is b.frozen
    assert module.text().count("#3") == 3
    assert list(module.attribute_groups) == [1, 3]
    for attributes in (a, b, module.functions["c"].attributes):
        attributes.clear()
    assert list(module.attribute_groups) == [1], "a call still uses it"
    module.functions["a"].call_sites[0].attributes.clear()
    assert "#" not in module.text()


def test_a_group_that_is_used_but_not_defined_stays_empty(parse):
    module = parse("declare void @a() #0\ndeclare void @b()\n")
    module.functions["b"].attributes["cold"] = True
    assert not ir.parse(module.text()).functions["a"].attributes


def test_every_place_takes_attributes(parse, through_llvm):
    module = parse(SHARED + "%T = type { i8 }\n")
    module.variables["v"].attributes["bss-section"] = "mine"
    module.functions["a"].parameters[0].attributes.update({"align": 16, "noundef": False})
    module.functions["c"].parameters[0].attributes.add("byval(i64)")
    module.functions["c"].return_attributes["zeroext"] = True
    module.functions["a"].call_sites[0].attributes["noinline"] = True
    module.functions["b"].attributes["odd key"] = "caf\u00e9\\"
    read = through_llvm(module)
    assert read.variables["v"].attributes == {"bss-section": "mine"}
    assert read.functions["a"].parameters[0].attributes == {"align": "16"}
    assert read.functions["c"].text().startswith("declare zeroext i8 @c(ptr byval(i64))")
    assert read.functions["c"].attributes == {"cold": True, "flag": True}
    assert read.functions["a"].call_sites[0].attributes == {"noinline": True, "flag": True}
    assert read.functions["b"].attributes["odd key"] == "caf\u00e9\\"


def test_arguments_and_results_of_calls_take_attributes(parse):
    module = parse("declare ptr @g(ptr)\ndefine void @f(ptr %p) {\n  call ptr @g(ptr %p)\n  ret void\n}\n")
    (site,) = module.functions["f"].call_sites
    site.argument_attributes(0)["dereferenceable"] = 8
    site.return_attributes["nonnull"] = True
    assert "  call nonnull ptr @g(ptr dereferenceable(8) %p)\n" in module.text()


def test_features_are_edited_one_at_a_time(parse):
    attributes = parse(SHARED).functions["a"].attributes
    assert attributes.features == {"sse2": True, "avx": False}
    attributes.features["avx"] = True
    attributes.features["sse2"] = False
    assert attributes["target-features"] == "+avx,-sse2"
    attributes.features.clear()
    assert "target-features" not in attributes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("memory(read)", "needs LLVM 16, and this is IR for LLVM 14"),
        ("uwtable(sync)", "needs LLVM 15"),
        ("nonnull", "not an attribute of a function"),
        ("cold(1)", "takes no value"),
        ("alignstack(3)", "needs a power of two"),
        ("memory(read", "bad attribute"),
        ("cold } @x", "bad attribute"),
    ],
)
def test_an_invalid_attribute_is_refused(parse, text, message):
    module = parse("declare void @f(i8*)\n")
    with pytest.raises(ir.IRError, match=re.escape(message)):
        module.functions["f"].attributes.add(text)
    assert module.text() == "declare void @f(i8*)\n"


@pytest.mark.parametrize("edit", ["--add target-cpu=haswell", "--enable-feature popcnt"])
@pytest.mark.parametrize("lto", ["", "-flto"])
def test_a_target_attribute_changes_one_functions_machine_code(project, edit, lto):
    body = "__attribute__((noinline)) int {}(unsigned x) {{ return __builtin_popcount(x) + {}; }}\n"
    project.write({"a.c": body.format("fast", 1) + body.format("plain", 2), "b.c": body.format("other", 3)})
    project.run("clang-22 --target=x86_64-linux-gnu -O1 -fPIC -S -emit-llvm a.c b.c")
    project.run(f"keepmark ir attrs a.ll --function fast {edit} -o a.ll")
    project.run(
        f"clang-22 --target=x86_64-linux-gnu -O2 {lto} -fuse-ld=lld -nostdlib -shared a.ll b.ll -o x.so"
    )
    listing = project.run("llvm-objdump-22 -d x.so").stdout
    code = dict(re.findall(r"<(\w+)>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL))
    assert {name: "popcnt" in code[name] for name in code} == {"fast": True, "plain": False, "other": False}


@pytest.mark.parametrize(
    ("place", "type_", "attribute", "is_valid"),
    [
        ("return", "i32", "noalias", False),
        ("return", "ptr", "noalias", True),
        ("return", "ptr", "readonly", False),
        ("return", "void", "noundef", False),
        ("parameter", "ptr", "signext", False),
        ("parameter", "i8", "signext", True),
        ("parameter", "float", "align 4", False),
        ("parameter", "<2 x ptr>", "align 4", True),
    ],
)
def test_an_attribute_must_suit_its_type_as_in_llvm(project, place, type_, attribute, is_valid):
    form = "declare {1} {0} @f()" if place == "return" else "declare void @f({0} {1})"
    judged = project.run("llvm-as-22 -o /dev/null", stdin=form.format(type_, attribute), status=None)
    assert (judged.returncode == 0) == is_valid
    function = ir.parse(form.format(type_, "")).functions["f"]
    attributes = function.return_attributes if place == "return" else function.parameters[0].attributes
    with nullcontext() if is_valid else pytest.raises(ir.IRError, match=f"not an attribute of a {place}"):
        attributes.add(attribute)
    assert str(attributes) == (attribute if is_valid else "")
