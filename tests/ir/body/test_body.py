import pytest

from keepmark.ir.body import Body, Bundle, Constant, FlowGraph, Operand, build
from keepmark.ir.errors import IRError, Origin, ParseError

LOOP = """
  ; the entry
  %2 = add   i32 %0, 1   ; first
  ; about the call
  call i32 @g(i32 %2)
  br label %4

4:
  %5 = phi i32 [ %2, %1 ], [ %6, %4 ]
  %6 = mul i32 %5, %"5x"
  %"5x" = freeze i32 0
  switch i32 %6, label %4 [
    i32 0, label %done
  ]
done: ret i32 %6
"""

BODIES = [
    " ret void ",
    "ret void",
    "\r\n  %x = alloca i8, i32 4, align 1, addrspace(5)\r\n  ret void ; end\r\n",
    " %x = add i32 1, 2 %y = sub nuw i32 %x,%x store i32 %y, ptr @g call void @f() ret void ",
    " call void @f() nounwind\n tail call void @f() #0 call fastcc void @f() ret void",
    " %x\n=\ncall ; why\n i32\n(ptr, ...)\n@printf(ptr\n@s)\nret void",
    ' %"x" = add i32 1, 2 /* c */ %"\\79" = add i32 %x, %"x" ret i32 %y',
    " %5 = add i32 1, 2\n %9 = add i32 %05, 2\n br label %12\n12: ret void",
    " store i8* bitcast (i32* getelementptr inbounds (i32, i32* @g, i64 1) to i8*), i8** @p ret void",
    ' %x = atomicrmw volatile add ptr @g, i32 1 syncscope("agent") seq_cst, align 4 fence acquire ret void',
    " %x = add i32 1, 2\n #dbg_value(!DIArgList(i32 %x, i32 7), !1, !DIExpression(), !2)\n ret void",
    " %x = getelementptr inbounds nuw {i8, <2 x i8>}, ptr @g, i64 0, i32 1, !a !{}, !dbg !3 ret void",
    ' callbr void asm sideeffect "", "!i"() to label %a [label %a] a: ret void',
    ' call void @f(ptr byval(%T) align 8 "k"="v" @g, i32 u0x10, [1 x i8] c"a") memory(argmem: read) ret void',
    " %x = add i32 1, 2 %y = add i32 %x, %x ret void\n uselistorder i32 %x, { 1, 0 }\n",
]


@pytest.mark.parametrize("text", BODIES)
def test_unedited_text_comes_back_byte_for_byte(text):
    assert Body(text).text() == text


def test_removal_renumbers_and_keeps_comments():
    body = Body(LOOP, [None])
    body.remove(body.calls())
    expected = LOOP.replace("  call i32 @g(i32 %2)\n", "")
    for number in (4, 5, 6):
        expected = expected.replace(f"%{number}", f"%{number - 1}")
    assert body.text() == expected.replace("4:", "3:")
    assert body._renamed_blocks() == {"%4": "%3"}


def test_numbered_types_are_not_renumbered_with_values():
    body = Body("\n %1 = alloca %2\n %2 = alloca %2\n %3 = load %2, %2* %2\n ret void")
    body.remove(body.blocks[0].instructions[:1])
    assert body.text() == "\n %1 = alloca %2\n %2 = load %2, %2* %1\n ret void"


def test_values_in_metadata_are_renumbered():
    text = " %1 = add i8 0, 0\n %2 = add i8 1, 1\n call void @d(metadata i8 %2, metadata !DIArgList(i8 %2))\n"
    body = Body(text + " #dbg_value(i8 %2, !1, !DIExpression(), !2)\n ret void")
    body.remove(body.blocks[0].instructions[:1])
    assert "%2" not in body.text()
    assert body.text().count("%1") == 4
    assert len(body.calls()[0].arguments) == 2


def test_insertion_takes_the_indent_and_line_ending():
    body = Body("\r\n\t%2 = add i8 %0, 1\r\n\tret i8 %2\r\n", ["0"])
    add = body.blocks[0].instructions[0]
    new = build("mul i8 %x, 3", x=body.parameters[0])
    add.operands[0].value = new
    body.splice({add: [new, add]})
    assert body.text() == "\r\n\t%2 = mul i8 %0, 3\r\n\t%3 = add i8 %2, 1\r\n\tret i8 %3\r\n"


def test_calls_expose_and_edit_their_parts():
    body = Body(
        ' %r = tail call fast fastcc noundef float (ptr, ...) @"f g"(ptr nonnull align 8 %p, i32 1) #2'
        ' [ "deopt"(ptr %p), "x"() ], !dbg !4\n ret void',
        ["p"],
    )
    [call] = body.calls()
    assert (call.callee_name, call.tail, call.type, call.name) == ("f g", "tail", "float", "r")
    assert (call.return_attributes, call.function_attributes) == ("noundef", "#2")
    assert [(a.type, a.attributes) for a in call.arguments] == [("ptr", "nonnull align 8"), ("i32", "")]
    assert call.bundle("deopt").operands[0].value is body.parameters[0]
    call.tail, call.return_attributes, call.function_attributes = "", "", "#3"
    call.arguments[0].attributes, call.arguments[1].attributes = "", "signext"
    call.bundles = [Bundle("y", (Operand("i8", Constant("1")),))]
    del call.metadata["dbg"]
    call.metadata["prof"] = "!5"
    assert str(call) == (
        '%r = call fast fastcc float (ptr, ...) @"f g"(ptr %p, i32 signext 1) #3 [ "y"(i8 1) ], !prof !5'
    )


def test_splitting_an_edge_keeps_phis_valid(project):
    body = Body(LOOP.replace('%"5x"\n  %"5x" = freeze i32 0', "2"), [None])
    loop = body.blocks[1]
    middle = body.split_edge(loop, loop)
    graph = FlowGraph(body)
    assert graph.predecessors[loop] == [body.blocks[0], middle]
    assert graph.dominates(loop, middle) and not graph.dominates(middle, body.blocks[-1])
    project.write({"a.ll": f"declare i32 @g(i32)\ndefine i32 @f(i32) {{{body.text()}}}"})
    project.run("llvm-as-14 a.ll")


def test_use_list_orders_go_when_uses_change():
    body = Body(BODIES[-1])
    body.remove(body.blocks[0].instructions[1:2])
    assert "uselistorder" not in body.text()


def test_a_dangling_use_is_refused():
    body = Body(LOOP, [None])
    body.remove(body.blocks[0].instructions[:1])
    with pytest.raises(IRError, match="not in the function"):
        body.text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n  %x = add i32 1\n  ret void", "f.ll:4:3: expected ',', found 'ret'"),
        ("\n  frob i32 1", "f.ll:3:3: expected an instruction, found 'frob'"),
        ("\n  ret i32 %x", "f.ll:3:11: expected a value of this function: %x is not defined"),
        ("\n  call void @f()\n", "f.ll:4:1: expected an instruction, found the end of the function"),
        ("\n  %x = call void @f()", "f.ll:3:3: expected no name"),
        ("\n  %0 = add i8 1, 1", "f.ll:3:3: expected the number %1, found %0"),
        ("\na: br label %a\na: ret void", "f.ll:4:1: expected a new name"),
        ("\n  ret [1 x i8) undef", "f.ll:3:14: expected ']', found ')'"),
        ("\n  ret " + "{" * 100_000, "deeper than the limit of 200"),
    ],
    ids=range(9),
)
def test_errors_say_where_and_what_was_expected(text, message):
    with pytest.raises(ParseError) as raised:
        Body(text, [], Origin("f.ll", "\n{" + text, 2))
    assert message in str(raised.value)


def test_every_truncation_is_an_error_and_no_crash():
    for text in [LOOP, *BODIES]:
        for end in range(text.rindex("ret")):
            try:
                body = Body(text[:end], [None])
            except ParseError:
                continue
            assert body.text() == text[:end]


@pytest.mark.parametrize("name", ["x", "a b", "a$b", "7"])
def test_a_fresh_name_differs_from_one_in_quotes(name):
    body = Body(f' %"{name}" = add i8 1, 1\n add i8 2, 2\n ret void')
    first, second, _ = body.instructions()
    second.name = body.fresh_name(name)
    assert first.ref != second.ref and second.ref in body.text()
