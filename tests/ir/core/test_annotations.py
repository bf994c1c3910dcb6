import pytest

from keepmark import ir

SOURCE = """
#define NOTE(...) __attribute__((annotate(__VA_ARGS__)))
struct S { int field NOTE("on field") NOTE("again"); };
NOTE("table") int table[2];
NOTE("hot", 7, "why", 2.5) NOTE("table") int work(struct S *s) {
  int local NOTE("on local") = s->field;
  return __builtin_annotation(local, "on value");
}
"""
LLVM_7 = """
    @.str = private unnamed_addr constant [4 x i8] c"old\\00", section "llvm.metadata"
    @.str.1 = private unnamed_addr constant [4 x i8] c"a.c\\00", section "llvm.metadata"
    @g = global i32 0
    @llvm.global.annotations = appending global [1 x { i8*, i8*, i8*, i32 }] [{ i8*, i8*, i8*, i32 } {
      i8* bitcast (i32* @g to i8*), i8* getelementptr inbounds ([4 x i8], [4 x i8]* @.str, i32 0, i32 0),
      i8* getelementptr inbounds ([4 x i8], [4 x i8]* @.str.1, i32 0, i32 0), i32 3 }],
      section "llvm.metadata"
    define void @f(i32 %x) {
      ret void
    }
"""


def texts(annotations):
    return [annotation.text for annotation in annotations]


@pytest.fixture(params=[14, 22])
def compiled(request, project):
    project.write({"a.c": SOURCE}).run(f"clang-{request.param} -g -S -emit-llvm a.c")
    return ir.load(project.path / "a.ll"), request.param


def test_clangs_annotations_are_read(compiled):
    annotations = compiled[0].annotations
    assert annotations.of("work")[0] == ir.Annotation("work", "hot", "a.c", 4, (7, "why", 2.5))
    assert {each.value for each in annotations.with_text("table")} == {"table", "work"}
    inside = {each.text: each for each in annotations.within("work")}
    kinds = {"on local": "var", "on field": "ptr", "again": "ptr", "on value": "value"}
    assert {text: each.kind for text, each in inside.items()} == kinds
    assert (inside["on local"].local, inside["on local"].line) == ("%3", 5)


def test_strings_go_with_their_last_user(compiled, through_llvm):
    module, version = compiled
    assert module.annotations.remove("work", "hot") == module.annotations.remove("work", "table") == 1
    assert 'c"table' in module.text()
    assert 'c"hot' not in module.text()
    assert 'c"why' not in module.text()
    ir.run_passes(module, ir.parse_passes("strip-annotations"))
    assert set(module.globals) - {"llvm.dbg.declare"} == {"table", "work"}
    assert not list(through_llvm(module, version).annotations)


def test_what_is_added_is_read_back_by_llvm(compiled, through_llvm):
    module, version = compiled
    module.annotations.add("table", "caf\u00e9", file="b.c", line=9, arguments=[-1, 1 << 40, "s", 0.1])
    module.annotations.add("work", "table")
    module.annotations.add("work", "parameter", local="2")
    read = through_llvm(module, version).annotations
    assert read.of("table")[1] == ir.Annotation("table", "caf\u00e9", "b.c", 9, (-1, 1 << 40, "s", 0.1))
    assert texts(read.of("work")) == ["hot", "table"]
    assert read.with_text("parameter")[0].local == "%2"
    assert module.annotations.remove("work", local="2") == 1


def test_the_old_layout_is_kept(parse, through_llvm):
    module = parse(LLVM_7)
    assert module.annotations.of("g") == [ir.Annotation("g", "old", "a.c", 3)]
    module.annotations.add("f", "old")
    assert module.text().count('c"old') == 1
    array = through_llvm(module, 14).variables["llvm.global.annotations"]
    assert array.value_type == "[2 x { i8*, i8*, i8*, i32 }]"
    with pytest.raises(ir.IRError, match="without arguments"):
        module.annotations.add("f", "new", arguments=[1])


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("@g = addrspace(3) global i8 0\n", 14),
        ("@g = addrspace(3) global ptr null\n", 22),
        ("define void @0() { ret void }\n", 14),
        ('target datalayout = "P1"\ndefine void @f(i8* %p) { ret void }\n', 14),
        (
            "@v = global i8 0\n%F = type i8 (i8*)\n@a = alias %F, %F* @f\n"
            "define i8 @f(i8* %p) { ret i8 0 }\n",
            14,
        ),
        ("@g = global i8 0\n@a = global i8* @g\n@b = global i8* @g\nuselistorder i8* @g, { 1, 0 }\n", 14),
    ],
)
def test_any_global_can_be_annotated(parse, through_llvm, text, version):
    module = parse(text)
    names = list(module.globals)
    for name in names:
        module.annotations.add(name, "note")
    assert [each.value for each in through_llvm(module, version).annotations] == names


def test_annotations_follow_renaming_replacing_and_removing(parse, through_llvm):
    module = parse(LLVM_7)
    annotations = module.annotations
    annotations.add("g", "scratch", transient=True)
    module.variables["g"].name = "new name"
    assert not annotations.of("g")
    assert texts(annotations.of("new name")) == ["old"]
    module.replace("new name", "f")
    assert texts(annotations.of("f")) == texts(through_llvm(module, 14).annotations.of("f")) == ["old"]
    assert annotations.of("f", transient=True) == [ir.Annotation("f", "scratch", kind="transient")]
    module.remove("f")
    assert not annotations.with_text("scratch", transient=True)
    assert module.text() == ""


def test_transient_annotations_are_apart_and_never_written(parse):
    module = parse(LLVM_7)
    before = module.text()
    module.annotations.add("g", "old", transient=True)
    assert module.text() == before
    assert module.annotations.remove("g", "old") == 1
    assert (texts(module.annotations), texts(module.annotations.of("g", transient=True))) == ([], ["old"])


@pytest.mark.parametrize("name", ["strip-annotations", "annotations-to-attributes"])
def test_llvm_then_optimises_what_it_could_not(parse, through_llvm, name):
    module = parse("""
        @limit = internal global i32 42
        define i32 @get(ptr %unused) {
          %x = load i32, ptr @limit
          ret i32 %x
        }
    """)
    module.annotations.add("limit", "tunable")
    assert "load" in through_llvm(module, passes="default<O2>").functions["get"].body.text()
    ir.run_passes(module, ir.parse_passes(name))
    assert "ret i32 42" in through_llvm(module, passes="default<O2>").functions["get"].body.text()


def test_annotations_become_string_attributes(parse):
    module = parse("define void @f(ptr %p) { ret void }\n@a = alias i8, ptr @f\n")
    for text, arguments in [("noinline", []), ("k=1", []), ("k=2", []), ("args", [3, "x"]), ("other", [])]:
        module.annotations.add("f", text, arguments=arguments)
    module.annotations.add("a", "args")
    ir.run_passes(module, ir.parse_passes("annotations-to-attributes<text=[nk]*;text=args>"))
    assert str(module.functions["f"].attributes) == '"args"="3,x" "k"="1,2" "noinline"'
    assert [(each.value, each.text) for each in module.annotations] == [("f", "other"), ("a", "args")]


@pytest.mark.parametrize("layout", ["{ptr,ptr,ptr,i32,ptr}", "{ ptr , ptr,ptr , i32 }", '%"a row"'])
def test_any_spelling_of_a_layout_is_added_to(parse, through_llvm, layout):
    module = parse(f"""
        %"a row" = type {{ptr, ptr ,ptr, /* the line */ i32}}
        @llvm.global.annotations = appending global [0 x{layout}] zeroinitializer, section "llvm.metadata"
        declare void @f()
    """)
    module.annotations.add("f", "hot", line=3)
    assert [(note.text, note.line) for note in through_llvm(module).annotations] == [("hot", 3)]


@pytest.mark.parametrize("layout", ["{ptr, ptr, ptr, ptr, i32}", "{i64, ptr}", "{ptr, ptr, i32}", "ptr"])
def test_an_unknown_layout_is_refused(parse, layout):
    text = f"@llvm.global.annotations = appending global [0 x {layout}] zeroinitializer\ndeclare void @f()\n"
    module = parse(text)
    with pytest.raises(ir.IRError, match="not a known layout"):
        module.annotations.add("f", "hot")
    assert module.text() == text
