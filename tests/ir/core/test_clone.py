import pytest

from keepmark import ir
from keepmark.ir.body import build

SOURCE = """
    void use(int *);
    static inline int twice(int x) { int y = x * 2; return y; }
    __attribute__((annotate("hot", 7), cold, section(".fast"))) inline int work(int n) {
        struct Local { int a; } local = {n};
        using ::use;
    again:
        for (int i = 0; i < n; i++) { int each = twice(i); use(&each); use(&local.a); }
        if (local.a) goto again;
        return n;
    }
    int (*keep)(int) = work;
"""


@pytest.mark.parametrize(("version", "level"), [(22, "-O2"), (22, "-O0"), (14, "-O2")])
def test_a_clone_has_its_own_debug_information(project, through_llvm, version, level):
    project.write({"a.cpp": SOURCE}).run(f"clang++-{version} -g {level} -S -emit-llvm a.cpp")
    module = ir.load(project.path / "a.ll")
    work = module.functions["_Z4worki"]
    text, units = work.text(), module.text().count("DICompileUnit(")
    twin = module.clone(work, "twin")
    assert work.text() == text
    assert (twin.linkage, twin.comdat, twin.section) == ("internal", None, ".fast")
    assert twin.attributes.frozen is work.attributes.frozen
    assert [(note.text, note.arguments) for note in module.annotations.of(twin)] == [("hot", (7,))]
    written = through_llvm(module, version).text()
    for name, copies in [("work", 2), ("each", 2), ("again", 2), ("twice", 1), ("y", 1), ("Local", 1)]:
        assert written.count(f'name: "{name}"') == copies
    assert written.count("DICompileUnit(") == units


JUMPS = """
    define void @f() {
      %1 = select i1 true, ptr blockaddress(@f, %2), ptr null
      indirectbr ptr %1, [label %2]
    2:
      ret void
    }
"""


def test_a_clone_jumps_to_its_own_blocks(parse, through_llvm):
    module = parse(JUMPS)
    body = module.functions["f"].body
    body.splice({body.blocks[0].terminator: [build("add i8 1, 1"), body.blocks[0].terminator]})
    assert "blockaddress(@g, %3)" in module.clone("f", "g").text()
    module.replace_uses("f", "g")
    assert "blockaddress(@f, %3)" in through_llvm(module).text()


@pytest.mark.parametrize(
    ("function", "name", "message"),
    [
        ("f", "g", "@table holds the address"),
        ("d", "g", "with a body"),
        ("f", "d", "already"),
        ("f", "", "named"),
    ],
)
def test_what_cannot_be_cloned_is_refused(parse, function, name, message):
    module = parse("    @table = constant ptr blockaddress(@f, %2)\n    declare void @d()" + JUMPS)
    before = module.text()
    with pytest.raises(ir.IRError, match=message):
        module.clone(function, name)
    assert module.text() == before


@pytest.mark.parametrize("is_renamed", [False, True])
@pytest.mark.parametrize("clang", ["clang-14", "clang-22"])
def test_a_copy_of_memset_does_not_become_a_call_of_it(project, clang, is_renamed):
    source = """
        void *memset(void *to, int c, unsigned long n) { for (char *p = to; n--;) *p++ = c; return to; }
        char bytes[100]; void *(*volatile set)(void *, int, unsigned long) = memset;
        int main(int count) { set(bytes, 7, count + 50); return bytes[4]; }
    """
    project.write({"a.c": source}).run(f"{clang} -w -O2 -Xclang -disable-llvm-passes -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    original = module.functions["memset"]
    if is_renamed:
        module.rename({"memset": "fast"})
        copy, original = original, module.define_like("fast", "memset", linkage="external")
    else:
        copy = module.clone(original, "fast")
    builder = ir.Builder(original)
    builder.split("plain")
    builder.ret(builder.call(copy, *original.body.parameters))
    module.save(project.path / "b.ll")
    project.run(f"{clang} -O2 b.ll -o app")
    project.run("timeout 20 ./app", status=7)


def test_a_function_with_a_try_block_is_split_and_not_cloned(project):
    source = "void e(int); int s(int x) { int y = x; __try { e(0); } __finally { e(y); } return y; }"
    project.write({"a.c": source}).run("clang-22 --target=x86_64-pc-windows-msvc -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    with pytest.raises(ir.IRError, match="__try"):
        module.clone("s", "copy")
    ir.Builder(module.functions["s"]).split("plain")
    module.save(project.path / "b.ll")
    project.run("llc-22 b.ll")


def test_a_function_that_uses_private_members_of_its_comdat_is_not_cloned(project):
    project.write({"a.cpp": "inline int f(int x) { return x; } int g(int x) { return f(x); }"})
    project.run("clang++-22 -fsanitize-coverage=inline-8bit-counters -S -emit-llvm a.cpp")
    with pytest.raises(ir.IRError, match="may discard"):
        ir.load(project.path / "a.ll").clone("_Z1fi", "copy")
