import difflib

import pytest

from keepmark import ir
from keepmark.ir.body import Constant, Operand

LOOP = """
    declare void @hook(ptr)
    declare i32 @printf(ptr, ...)
    define i32 @f(i32 %0, ptr %p) {
      %2 = alloca i32
      %3 = add i32 %0,   1  ; stays
      br label %4
    4:
      %5 = phi i32 [ %3, %1 ], [ %6, %4 ]
      %6 = mul i32 %5, %3
      %7 = icmp eq i32 %6, 0
      br i1 %7, label %8, label %4
    8:
      ret i32 %6
    }
"""


def find(function, opcode):
    return next(each for each in function.body.instructions() if each.opcode == opcode)


def changes(before, after):
    lines = difflib.ndiff(before.splitlines(), after.splitlines())
    return [" ".join(line.split()) for line in lines if line[0] in "+-" and line[1:].strip()]


def test_only_new_lines_appear(parse, through_llvm):
    module = parse(LOOP)
    before, f = module.text(), module.functions["f"]
    builder = ir.Builder(f)
    builder.call(module.functions["printf"], b"%d\n", f.body.parameters[0], 1 << 32, 0.5)
    builder.after(find(f, "phi")).cast("sext", find(f, "phi"), "i64")
    assert changes(before, module.text()) == [
        '+ @.str = private unnamed_addr constant [4 x i8] c"%d\\0A\\00"',
        "+ %call = call i32 (ptr, ...) @printf(ptr @.str, i32 %0, i64 4294967296, double 0x3FE0000000000000)",
        "+ %sext = sext i32 %5 to i64",
    ]
    through_llvm(module)


def test_splitting_and_new_terminators_keep_phis_right(parse, through_llvm):
    module = parse(LOOP)
    f = module.functions["f"]
    builder = ir.Builder(f).before(find(f, "icmp"))
    rest, early = builder.split(), builder.add_block("early")
    builder.branch_if(builder.binary("icmp sgt", find(f, "mul"), 100), early, rest)
    builder.at_end(early).ret(-1)
    assert "[ %6, %rest ]" in through_llvm(module).text()
    builder.at_end(rest).branch(f.body.blocks[-1])
    assert len(find(f, "phi").incoming) == 1
    through_llvm(module)


def test_uses_are_replaced_but_for_those_that_compute_the_new_value(parse, through_llvm):
    module = parse(LOOP)
    f = module.functions["f"]
    old = find(f, "add")
    builder = ir.Builder(f).after(old)
    builder.replace_uses(old, builder.binary("and", builder.binary("shl", old, 1), old))
    text = through_llvm(module).text()
    assert "shl i32 %3, 1" in text and "and i32 %shl, %3" in text and "mul i32 %5, %and" in text


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("b.call(hook)", "was given 0 arguments"),
        ("b.call(hook, x)", "expected a value of type ptr, but <Parameter %0> is of type i32"),
        ("b.call(hook, 'text')", "pass bytes for a C string"),
        ("b.call(hook, 1)", "1 is not a value of type ptr"),
        ("b.binary('add', x, 1 << 32)", "is not a value of type i32"),
        ("b.binary('add', x, 0.5)", "is not a value of type i32"),
        ("b.store(Constant('7'), p)", "no type of its own"),
        ("b.load('i32', x)", "expected a pointer"),
        ("b.insert('add i64 %x, 1', x=x)", "expected a value of type i64"),
        ("b.insert('call void @missing()')", "no global named 'missing'"),
        ("b.ret(x)", "split the block first"),
        ("b.at_end(f.body.blocks[-1]).ret()", "returns i32"),
        ("b.at_end(f.body.blocks[0]).branch_if(x, *f.body.blocks[1:])", "expected a value of type i1"),
        ("b.before(find(f, 'phi'))", "must start its block"),
        ("b.after(find(f, 'ret'))", "ends its block"),
        ("b.before(find(module.copy().functions['f'], 'ret'))", "is not in @f"),
        ("b.call(module.copy().functions['hook'], p)", "no global named"),
        ("b.replace_uses(x, p)", "expected a value of type i32"),
        ("ir.Builder(hook)", "has no body"),
        ("ir.Builder(ir.parse('define void @n() naked { unreachable }').functions['n'])", "@n is naked"),
        ("module.define('f', 'void')", "already has"),
        ("module.define('g', 'void', linkage='static')", "cannot have the linkage"),
        ("module.add_variable('g', 'i8', None, linkage='internal')", "needs an initializer"),
    ],
)
def test_a_wrong_edit_is_refused_and_changes_nothing(parse, edit, message):
    module = parse(LOOP)
    before, f = module.text(), module.functions["f"]
    x, p = f.body.parameters
    names = {"module": module, "f": f, "x": x, "p": p, "hook": module.functions["hook"], "b": ir.Builder(f)}
    with pytest.raises(ir.IRError, match=message):
        eval(edit, globals() | names | {"Constant": Constant})
    assert module.text() == before


@pytest.mark.parametrize("version", [14, 22])
def test_a_wrapper_is_defined_and_takes_all_uses(project, version):
    source = """
        int printf(const char *, ...);
        __attribute__((used, annotate("k"))) static int work(int x) { return x + 1; }
        int (*pointer)(int) = work;
        int main(void) { return printf("%d %d\\n", work(1), pointer(2)) < 0; }
    """
    project.write({"a.c": source}).run(f"clang-{version} -g -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    work, total = module.functions["work"], module.add_variable("total", "i32", linkage="internal")
    wrapper = module.define("wrapper", "i32", ["i32"], linkage="internal")
    builder = ir.Builder(wrapper)
    result = builder.binary("add", builder.call(work, *wrapper.body.parameters), builder.load("i32", total))
    builder.store(Operand("i32", Constant("10")), total)
    builder.call(module.functions["printf"], b"%s ", b"in")
    builder.ret(result)
    module.replace_uses(work, wrapper)
    assert [note.value for note in module.annotations] == ["work"] == [*module.used, *module.compiler_used]
    module.save(project.path / "b.ll")
    assert project.run(f"clang-{version} b.ll -o app").stderr == ""
    assert project.run("./app").stdout == "in in 2 13\n"


def test_a_call_follows_its_callees_convention(parse):
    module = parse("""
        declare fastcc noundef zeroext i1 @g(ptr noundef byval(i64) align 8, i8 signext, float)
        define void @f(ptr %p) { ret void }
    """)
    f = module.functions["f"]
    call = ir.Builder(f).call(module.functions["g"], *f.body.parameters, -1, 0.1)
    assert str(call) == (
        "%call = call fastcc zeroext i1 @g"
        "(ptr align 8 byval(i64) %p, i8 signext -1, float 0x3FB99999A0000000)"
    )
    module.verify()


def test_a_pure_function_and_its_callers_keep_their_new_effects(parse, through_llvm):
    module = parse("""
        declare void @hook(ptr)
        @alias = alias void (ptr), ptr @leaf
        define void @leaf(ptr readnone captures(none) %p) #0 { ret void }
        define void @middle(ptr readnone captures(none) %p) #0 { call void @alias(ptr %p) #0 ret void }
        define void @top(ptr %p) { call void @middle(ptr captures(none) %p) #0 ret void }
        define void @other() #0 { ret void }
        attributes #0 = { noinline nounwind willreturn memory(none) }
    """)
    leaf = module.functions["leaf"]
    ir.Builder(leaf).call(module.functions["hook"], *leaf.body.parameters)
    assert len(through_llvm(module, passes="dce").functions["top"].body.calls()) == 1
    assert "captures" not in module.text()
    assert [name for name, each in module.functions.items() if "memory" in each.attributes] == ["other"]


def test_calls_in_funclets_name_their_pad(project):
    source = "void g(); struct S { ~S(); }; void f() { try { S s; g(); } catch (int) { g(); } g(); }"
    project.write({"a.cpp": source}).run("clang++-22 --target=x86_64-pc-windows-msvc -g -S -emit-llvm a.cpp")
    module = ir.load(project.path / "a.ll")
    (f,) = (each for each in module.functions.values() if each.is_definition)
    builder, hook = ir.Builder(f), module.declare("hook", "void")
    with pytest.raises(ir.IRError, match="funclets"):
        builder.exits()
    assert len(builder.exits(exceptions=False)) == 1
    for call in (calls := f.body.calls()):
        builder.after(call).call(hook)
    module.save(project.path / "b.ll")
    assert project.run("llc-22 b.ll -o -").stdout.count("\thook") == len(calls) == 5


def test_exits_by_exception_in_c(project):
    source = "double g(void); double f(void) { return g() + g(); }"
    project.write({"a.c": source}).run("clang-22 -O2 -g -fexceptions -ffast-math -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    assert len(ir.Builder(module.functions["f"]).exits()) == 2
    assert module.text().count("invoke ") == 2 and "personality ptr @__gcc_personality_v0" in module.text()
    module.verify()


def test_the_entry_keeps_its_allocas_when_debug_records_lie_between(project):
    source = "void g(int *, int *); void f(void) { int a, b; g(&a, &b); }"
    project.write({"a.c": source}).run("clang-22 -O2 -g -S -emit-llvm a.c")
    f = ir.load(project.path / "a.ll").functions["f"]
    ir.Builder(f).split()
    assert [each.opcode for each in f.body.blocks[0].instructions] == [
        "alloca",
        "#dbg_assign",
        "alloca",
        "br",
    ]
    f.module.verify()
