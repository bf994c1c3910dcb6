import pytest

from keepmark import ir
from keepmark.ir.body import Constant

TYPES = """
%S = type { i8, [2 x <{ i16, double }>] }
%V = type <4 x float>
"""
OPAQUE = {
    "alloca %S, i32 2, addrspace(5)": "ptr addrspace(5)",
    "alloca ptr addrspace(1)": "ptr",
    "getelementptr %S, ptr addrspace(1) null, i64 1": "ptr addrspace(1)",
    "getelementptr i8, ptr null, <vscale x 2 x i64> undef": "<vscale x 2 x ptr>",
    "getelementptr i8, <2 x ptr> undef, i64 1": "<2 x ptr>",
    "cmpxchg ptr null, i16 0, i16 1 seq_cst seq_cst": "{ i16, i1 }",
    "extractvalue %S undef, 1, 0, 1": "double",
    "extractvalue {i8,%S} undef, 1, !a !{}": "%S",
    "extractelement %V undef, i32 0": "float",
    "shufflevector %V undef, %V undef, <2 x i32> undef": "<2 x float>",
    "fcmp oeq %V undef, undef": "<4 x i1>",
    "icmp eq ptr null, null": "i1",
}
TYPED = {
    "alloca [2 x i8*]": "[2 x i8*]*",
    "getelementptr inbounds %S, %S addrspace(1)* null, i64 0, i32 1, i64 1, i32 0": "i16 addrspace(1)*",
    "getelementptr %S, <2 x %S*> undef, i64 0, <2 x i32> zeroinitializer": "<2 x i8*>",
}


@pytest.mark.parametrize(("version", "cases"), [(22, OPAQUE), (14, TYPED)])
def test_results_have_the_types_that_llvm_gives_them(through_llvm, version, cases):
    lines = [f"%v{n} = {text}\nfreeze {type_} %v{n}\n" for n, (text, type_) in enumerate(cases.items())]
    module = ir.parse(f"{TYPES}define void @f() {{\n{''.join(lines)}ret void\n}}\n")
    through_llvm(module, version)
    results = [each for each in module.functions["f"].body.instructions() if each.name]
    assert list(map(module.type_of, results)) == list(cases.values())


def test_other_values_have_types(parse):
    module = parse(
        "@g = addrspace(2) global i8 0\ndefine i8 @f(ptr, i64 %n) { call i8 @f(ptr null, i64 7) ret i8 0 }"
    )
    body = module.functions["f"].body
    call, ret = body.instructions()
    values = [*body.parameters, body.blocks[0], call, ret, call.callee, *call.arguments, module.globals["g"]]
    values += map(Constant, ["@g", "true", "ptrtoint (ptr @f to i32)"])
    assert ",".join(map(module.type_of, values)) == (
        "ptr,i64,label,i8,void,ptr,ptr,i64,ptr addrspace(2),ptr addrspace(2),i1,i32"
    )
