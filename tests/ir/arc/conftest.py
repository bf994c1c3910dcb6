import re

import pytest

from keepmark import ir
from keepmark.ir.arc.intrinsics import INTRINSICS, intrinsic_of

PRELUDE = """
declare void @opaque()
declare void @use(ptr)
declare void @other(ptr)
declare ptr @same(ptr returned)
declare i32 @peek(ptr) memory(read)
declare ptr @make()
declare i32 @__gxx_personality_v0(...)
declare i32 @__CxxFrameHandler3(...)
@g = global ptr null
@h = global ptr null
!0 = !{}
"""


def _declaration(intrinsic):
    result, *parameters = intrinsic.types(typed_pointers=False)
    return f"declare {result} @llvm.objc.{intrinsic.name}({', '.join(parameters)})\n"


def _expand(match):
    name, arguments = match[1], match[2].split(", ") if match[2] else []
    intrinsic = INTRINSICS[name.rstrip("~")]
    result = intrinsic.types(typed_pointers=False)[0] + " (...)" * intrinsic.signature.endswith("...")
    call = f"call {result} @llvm.objc.{intrinsic.name}({', '.join('ptr ' + each for each in arguments)})"
    return call + ", !clang.imprecise_release !0" * name.endswith("~")


class Snippets:
    """IR in short: `$retain(%x)` calls an intrinsic, `$release~(%x)` is imprecise, and `|` ends a line."""

    def __init__(self, project):
        self.project = project

    def module(self, body, extra="", result="void", header="personality ptr @__gxx_personality_v0"):
        text = f"{PRELUDE}{extra}\ndefine {result} @f(ptr %x, ptr %y, i1 %c) {header} {{\n{body}\n}}\n"
        text = re.sub(r"\$([\w.]+~?)\(([^()]*)\)", _expand, text).replace(" | ", "\n")
        text = text.replace(
            "CLAIM", '[ "clang.arc.attachedcall"(ptr @llvm.objc.retainAutoreleasedReturnValue) ]'
        )
        return ir.Module(text + "".join(map(_declaration, INTRINSICS.values())), "a.ll")

    def run(self, module, passes):
        """Returns the remarks about `f`. LLVM must accept the result."""
        remarks = ir.run_passes(module, ir.parse_passes(passes))
        self.project.run("llvm-as-22 -o /dev/null", stdin=module.text())
        return [remark.message for remark in remarks if remark.subject == "f"]

    @staticmethod
    def calls(module):
        """The intrinsics left in `f`, each after its block unless that is the entry."""
        body = module.functions["f"].body
        return " ".join(
            (f"{call.block.name}:" if call.block is not body.blocks[0] else "") + intrinsic_of(call).name
            for call in body.calls()
            if intrinsic_of(call)
        )

    def left(self, body, passes="arc<verify>", **options):
        module = self.module(body, **options)
        self.run(module, passes)
        return self.calls(module)


@pytest.fixture
def arc(project):
    return Snippets(project)
