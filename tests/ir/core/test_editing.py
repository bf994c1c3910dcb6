"""Flags, named metadata, used lists, and the properties and names of globals."""

import pytest

from keepmark import ir

FLAGS = """
    !llvm.module.flags = !{!0, !1, !2}
    !other = !{!1}
    !0 = !{i32 1, !"wide", i64 4}
    !1 = !{i32 2, !"shared", !"a"}
    !2 = !{i32 6, !"list", !3}
    !3 = !{!"x", i8 1, [1 x i8] [i8 2]}
"""


def test_flags_are_read_changed_and_removed(parse, through_llvm):
    module = parse(FLAGS)
    flags = module.flags
    assert (flags["list"].behaviour, flags["list"].value) == (6, ("x", 1, ir.Verbatim("[1 x i8] [i8 2]")))
    flags["wide"] = 5
    flags.set("shared", "b")
    flags.set("least", 1, "min")
    flags.set("wide", ("least", 1), ir.Behaviour.REQUIRE)
    del flags["list"]
    assert '!0 = !{i32 1, !"wide", i64 5}' in module.text()
    assert "!3 = !{!" not in module.text()
    assert module.metadata.node(module.named_metadata["other"][0]).operands[2] == '!"a"'
    assert [(flag.key, flag.behaviour.label, flag.value) for flag in through_llvm(module).flags.all()] == [
        ("wide", "Error", 5),
        ("shared", "Warning", "b"),
        ("least", "Min", 1),
        ("wide", "Require", ("least", 1)),
    ]


@pytest.mark.parametrize(
    ("value", "behaviour", "message"),
    [
        ("a", "max", "an integer"),
        (1, "append", "a tuple"),
        (1, "min", "needs LLVM 15"),
        (1, "most", "unknown"),
    ],
)
def test_an_invalid_flag_is_refused(parse, value, behaviour, message):
    with pytest.raises(ir.IRError, match=message):
        parse("declare void @f(i8*)\n").flags.set("key", value, behaviour)


def test_a_flag_that_nests_too_deep_meets_the_limit(parse):
    chain = "".join(f"!{n} = !{{!{n + 1}}}\n" for n in range(1, 2000))
    module = parse(f'!llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !"k", !1}}\n{chain}!2000 = !{{}}\n')
    with pytest.raises(ir.IRError, match="limit of 200"):
        module.flags.all()


def test_named_metadata_and_attachments(parse, through_llvm):
    module = parse("@v = global i8 0, !a !0, !a !1\ndeclare void @f()\n!0 = !{}\n!1 = !{!0}\n")
    module.named_metadata["my list"] = ["!0", '!{!"new"}']
    module.functions["f"].metadata["note"] = "!{i32 1}"
    assert module.variables["v"].metadata.all() == [("a", "!0"), ("a", "!1")]
    del module.variables["v"].metadata["a"]
    assert list(module.metadata) == [0, 2, 3]
    read = through_llvm(module)
    assert [read.metadata.text_of(each) for each in read.named_metadata["my list"]] == ["!{}", '!{!"new"}']
    assert read.metadata.text_of(read.functions["f"].metadata["note"]) == "!{i32 1}"


@pytest.mark.parametrize(("pointer", "version"), [("i8*", 14), ("ptr", 22)])
def test_used_lists_are_sets(parse, through_llvm, pointer, version):
    module = parse(f"@v = addrspace(1) global i32 0\ndefine void @f({pointer} %p) {{ ret void }}\n")
    before = module.text()
    module.used |= {"v", "f"}
    module.used.add("f")
    module.compiler_used.add(module.functions["f"])
    read = through_llvm(module, version)
    assert (read.used, read.compiler_used, read.used - read.compiler_used) == ({"v", "f"}, {"f"}, {"v"})
    module.used.clear()
    module.compiler_used.discard("f")
    assert module.text() == before
    with pytest.raises(ir.IRError, match="no global named 'missing'"):
        module.used.add("missing")


def test_a_used_list_keeps_its_own_pointer_type(parse, through_llvm):
    module = parse(
        "@a = global i32 0\n@b = global i8 0\n@llvm.used = appending global [1 x i32*] [i32* @a]\n"
    )
    module.used.add("b")
    assert through_llvm(module, 14).used == {"a", "b"}


def test_properties_go_where_the_grammar_wants_them(parse, through_llvm):
    module = parse("""
        @v = hidden global i8 0, !a !0 #0
        define dllexport void @f()"k" gc "shadow-stack" !a !0{ ret void }
        attributes #0 = { "k" }
        !0 = !{}
    """)
    for value in module.globals.values():
        value.alignment, value.comdat, value.section, value.linkage = 8, "group", 'a"b', "internal"
    module.comdats["group"] = "nodeduplicate"
    read = through_llvm(module)
    for value in read.globals.values():
        assert (value.alignment, value.comdat, value.section, value.linkage) == (
            8,
            "group",
            'a"b',
            "internal",
        )
    assert read.comdats == {"group": "nodeduplicate"}
    with pytest.raises(ir.IRError, match="cannot have the linkage 'common'"):
        module.functions["f"].linkage = "common"


def test_renaming_reaches_every_use_and_nothing_else(parse, through_llvm):
    module = parse("""
        $f = comdat any
        @s = constant [2 x i8] c"@f" ; @f
        define void @f() comdat {
          call void @"\\66"()
          call void @ff()
          ret void
        }
        declare void @ff()
        !n = !{!0}
        !0 = !{ptr @f}
    """)
    call = module.functions["f"].body.calls()[0]
    module.rename({"f": "ff", "ff": "f"})
    assert call.callee_name == "ff"
    assert 'c"@f" ; @f' in module.text()
    read = through_llvm(module)
    assert (read.functions["ff"].references(), read.functions["ff"].comdat) == (["ff", "f"], "ff")
    assert read.metadata[0] == "!{ptr @ff}"
    with pytest.raises(ir.IRError, match="already has a global named 's'"):
        module.functions["f"].name = "s"


def test_removing_renumbers_unnamed_globals_and_clears_metadata(parse, through_llvm):
    module = parse("@0 = global i8 0\n@1 = global i8 1\n@p = global i8* @1\n!n = !{!0}\n!0 = !{i8* @0}\n")
    with pytest.raises(ir.IRError, match="cannot remove @1: @p refers to it"):
        module.remove("1")
    module.remove("0")
    assert through_llvm(module, 14).variables["0"].initializer == "1"
    assert module.metadata[0] == "!{null}"


def test_a_block_address_follows_its_block(parse, through_llvm):
    module = parse("""
        @to = global ptr blockaddress(@f, %2)
        define void @f() {
          %1 = add i8 1, 1
          br label %2
        2:
          ret void
        }
    """)
    body = module.functions["f"].body
    body.remove([body.blocks[0].instructions[0]])
    assert through_llvm(module).variables["to"].initializer == "blockaddress(@f, %1)"


def test_assigning_a_used_list_changes_the_module(parse, through_llvm):
    module = parse("@a = global i8 0\n@b = global i8 0\n")
    module.used.add("a")
    module.used = {"b"}
    assert through_llvm(module).used == {"b"}


def test_types_are_spelled_as_llvm_prints_them(parse):
    odd, usual = "<{i8,[ 2 x{ }]}>addrspace (1)*", "<{ i8, [2 x {}] }> addrspace(1)*"
    function = parse(f"define {odd} @f({odd} %p) {{ ret {odd} %p }}").functions["f"]
    returned = function.body.blocks[0].terminator.operands[0]
    assert function.return_type == function.parameters[0].type == returned.type == usual
