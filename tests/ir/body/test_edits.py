"""Every edit is written or refused, and none costs the module its debug information."""

import pytest

from keepmark import ir
from keepmark.ir import body as parts
from keepmark.ir.body import build

TEXT = """
    declare void @a(...)
    define i32 @f(i32, i32 %x) {
      call void (...) @a(i32 %x), !note !{ptr @a}
      %2 = add i32 %x, %0
      br label %next
    next:
      %p = phi i32 [ %2, %1 ]
      ret i32 %p
    }
    !0 = !DIFile(filename: "a", directory: "")
"""


def edit(parse, code):
    module = parse(TEXT)
    f = module.functions["f"]
    call, add, br, phi, ret = f.body.instructions()
    seven = parts.Operand("i32", parts.Constant("7"))
    exec(code, vars(parts) | {"body": f.body, "entry": f.body.blocks[0]} | locals())
    return module


@pytest.mark.parametrize(
    "code",
    [
        "call.callee = seven",
        "call.arguments[0] = seven",
        "call.arguments.append(seven)",
        "call.arguments += [seven]",
        "del call.arguments[0]",
        "call.arguments[0].type = 'i64'",
        "add.opcode = 'sub'",
        "add.type = 'i64'",
        "add.operands.reverse()",
        "add.operands = []",
        "add.keywords.append('nsw')",
        "add.block = phi.block",
        "br.targets.clear()",
        "entry.successors[0] = entry",
        "phi.block.phis.pop()",
        "body.parameters.pop()",
        "body.replace_uses({module.functions['a']: Constant('@f')})",
        "body.remove([call]); body.splice({call: [build('fence acquire'), call]})",
        "body.remove(module.copy().functions['f'].body.calls())",
        "f.parameters.pop()",
        "f.parameters[0].index = 1",
        "f.call_sites.clear()",
        "f.call_sites[0].call = build('call void (...) @a()')",
        "module.metadata.node('!0').fields['filename'] = 'b'",
        *(
            f"module.{name} = {{}}"
            for name in ("flags", "annotations", "comdats", "metadata", "named_metadata")
        ),
    ],
)
def test_an_edit_that_would_be_lost_is_refused(parse, code):
    with pytest.raises((AttributeError, TypeError, ir.IRError)):
        edit(parse, code).text()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("body.parameters[1].name = 'y'", "@f(i32, i32 %y)"),
        ("body.parameters[0].name = 'y'", "%1 = add i32 %x, %y"),
        ("body.parameters[1].name = None", "%3 = add i32 %1, %0"),
        ("phi.incoming[0] = (seven.value, entry)", "phi i32 [ 7, %1 ]"),
        ("phi.incoming += phi.incoming; phi.incoming.pop(); add.name = 'sum'", "phi i32 [ %sum, %1 ]\n"),
        ("entry.instructions.insert(1, build('fence acquire'))", "\n  fence acquire\n  %2 = add"),
        ("phi.block.instructions.insert(1, entry.instructions.pop(0))", "%1 ]\n  call void"),
        ("module.rename({'a': 'b'}); add.operands[0].value = seven.value", "!{ptr @b}\n  %2 = add i32 7"),
    ],
)
def test_an_edit_is_written(parse, code, expected):
    module = edit(parse, code)
    assert expected in module.text()
    module.verify()


@pytest.fixture
def debugged(project):
    source = "void trace(void) {}\nint main(int argc, char **argv) {\n  return argc;\n}"
    project.write({"a.c": source}).run("clang-22 -g -S -emit-llvm a.c")
    return ir.load(project.path / "a.ll")


def test_a_new_call_gets_a_location_however_it_is_added(debugged, through_llvm):
    body = debugged.functions["main"].body
    first, *_, ret = body.instructions()
    calls = [build("call void @trace()") for _ in range(4)]
    body.splice({first: [calls[0], first], ret: [calls[1], ret]})
    body.add_block("more", [calls[2], build("unreachable")])
    body.blocks[0].instructions.insert(0, calls[3])
    read = through_llvm(debugged)
    locations = [read.metadata.node(call.metadata["dbg"]) for call in read.functions["main"].body.calls()]
    assert [each.fields["line"] for each in locations] == ["2", "2", "3", "0"]


@pytest.mark.parametrize("reason", ["must have a !dbg location", "Debug Info Version"])
def test_debug_information_that_llvm_would_drop_is_reported(project, debugged, reason):
    if reason in debugged.flags:
        debugged.flags.remove(reason)
    else:
        call = ir.Builder(debugged.functions["main"]).call(debugged.functions["trace"])
        del call.metadata["dbg"]
    debugged.save(project.path / "b.ll")
    failed = project.run("keepmark ir opt b.ll --verify -o c.ll", status=2).stderr
    assert "b.ll: LLVM drops all of its debug information" in failed and reason in failed
    assert project.run("keepmark ir opt b.ll -o c.bc").stderr == failed.replace("error", "warning", 1)
    assert project.run("keepmark ir opt a.ll --verify -o c.bc").stderr == ""
