"""New IR is written once, with `ptr`, and suits the LLVM that made the module or is refused."""

import pytest

from keepmark import ir
from keepmark.ir.body import Operand, build

SOURCE = """
    int printf(const char *, ...);
    struct point { int x, y; };
    struct point origin = {3, 4};
    struct point *same(struct point *p) { return p; }
    int main(void) { printf("%d %d", same(&origin)->x, origin.y); }
"""
SUM = """
    define internal ptr @sum(ptr %p, i1 %c) {
    entry:
      %slot = alloca ptr
      %got = call ptr @same(ptr @origin)
      %y = getelementptr %struct.point, ptr %got, i32 0, i32 1
      store ptr %y, ptr %slot
      br i1 %c, label %then, label %end
    then:
      %back = load ptr, ptr %slot
      br label %end
    end:
      %which = phi ptr [ %y, %entry ], [ %back, %then ]
      %old = atomicrmw add ptr %which, i32 10 seq_cst
      %is_null = icmp eq ptr %which, null
      ret ptr %which
    }
"""


@pytest.mark.parametrize("version", [14, 22])
def test_one_pass_serves_typed_and_opaque_pointers(project, version):
    project.write({"a.c": SOURCE}).run(f"clang-{version} -g -O1 -fno-inline -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    same, origin = module.functions["same"], module.variables["origin"]
    record = module.add_type("record", "{ ptr, [2 x i16] }")
    saved = module.add_variable(
        "saved", record, "{ ptr getelementptr (i8, ptr @origin, i64 4), [2 x i16] undef }"
    )
    module.named_metadata["seen"] = ["!{ptr @origin}"]
    copy = module.declare("llvm.memcpy.p0.p0.i64", "void", ["ptr", "ptr", "i64", "i1"])

    builder = ir.Builder(module.functions["main"])
    y = builder.call(module.add(SUM), origin, True)
    builder.store(5, builder.insert(f"getelementptr {record}, ptr %r, i32 0, i32 1, i32 1", r=saved))
    builder.call(copy, origin, builder.load("ptr", saved), 4, False)
    pointer = builder.insert("select i1 true, ptr %f, ptr null", f=same)
    builder.store(Operand("i32", 20), builder.insert("call ptr %f(ptr %p)", f=pointer, p=y))
    first = same.body.blocks[0].instructions[0]
    load = build("load i32, ptr %p", p=same.body.parameters[0])
    add = build("add i32 %x, %n", x=load, n=0)
    add.operands[1].value = 1
    same.body.splice(
        {first: [load, add, build("store i32 %x, ptr %p", x=add, p=same.body.parameters[0]), first]}
    )

    module.save(project.path / "b.ll")
    project.run(f"opt-{version} -passes=verify b.ll -disable-output")
    assert project.run(f"clang-{version} b.ll -o app").stderr == ""
    assert project.run("./app").stdout.split()[1] == "20"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("m.declare('g', 'void', ['target(\"x\")'])", "target needs LLVM 16"),
        ("m.add('declare void @g() memory(none)')", "memory needs LLVM 16"),
        ("m.add('declare void @g(ptr byval(i64))')", "write the pointer's own type"),
        ("m.add_variable('g', 'ptr', 'getelementptr (i32, ptr @v, i64 1)')", "write the pointer's own type"),
        ("m.add('@g = alias i32, ptr @v')", "write the alias"),
        ("ir.Builder(m.functions['f']).cast('zext nneg', Operand('i8', 1), 'i32')", "nneg needs LLVM 18"),
    ],
)
def test_what_llvm_14_cannot_read_is_refused(parse, edit, message):
    module = parse("@v = global i32 0\ndefine void @f(i8* %p) {\n  ret void\n}\n")
    before = module.text()
    with pytest.raises(ir.IRError, match=message):
        exec(edit, {"m": module, "ir": ir, "Operand": Operand})
    assert module.text() == before


def test_calls_that_are_spliced_into_funclets_or_linked_in_later_survive(project):
    source = "void g(); struct S { ~S(); }; void f() { try { S s; g(); } catch (int) { g(); } g(); }"
    project.write({"a.cpp": source}).run("clang++-22 --target=x86_64-pc-windows-msvc -S -emit-llvm a.cpp")
    module = ir.load(project.path / "a.ll")
    (f,) = (each for each in module.functions.values() if each.is_definition)
    hook, calls = module.declare("hook", "void"), f.body.calls()
    f.body.splice({call: [build("call void @hook()"), call] for call in calls})
    builder = ir.Builder(f).before(next(call for call in calls if call.bundles))
    rest, detour = builder.split(), builder.add_block()
    later = ir.Builder(f).at_end(detour)
    later.call(hook)  # Nothing leads to this block yet.
    later.branch(rest)
    builder.branch(detour)
    module.save(project.path / "b.ll")
    assert project.run("llc-22 b.ll -o -").stdout.count("\thook") == len(calls) + 1


@pytest.mark.parametrize("version", [14, 22])
@pytest.mark.parametrize("options", ["", "-O2", "-O2 -Xclang -disable-llvm-passes"])
def test_annotated_locals_go_by_their_source_names(project, version, options):
    source = """
        void use(void *);
        #define SECRET __attribute__((annotate("secret")))
        void f(SECRET int pin) { SECRET int key; char other[9]; use(&key); use(other);
            { int twin; use(&twin); } { long twin; use(&twin); } }
    """
    project.write({"a.c": source}).run(f"clang-{version} -g {options} -S -emit-llvm a.c")
    listed = project.run("keepmark ir annotations a.ll").stdout
    assert [line.split()[1] for line in listed.splitlines()] == ["pin", "key"]
    module = ir.load(project.path / "a.ll")
    module.annotations.add("f", "new", local="other")
    assert module.annotations.remove("f", local="key") == 1
    assert sorted((each.source_name, each.text) for each in module.annotations) == [
        ("other", "new"),
        ("pin", "secret"),
    ]
    with pytest.raises(ir.IRError, match="several variables named twin"):
        module.annotations.add("f", "new", local="twin")
    module.save(project.path / "b.ll")
    assert project.run(f"clang-{version} -c b.ll").stderr == ""
