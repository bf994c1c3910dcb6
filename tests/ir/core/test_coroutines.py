import pytest

from keepmark import ir


@pytest.mark.parametrize(
    ("declared", "call"),
    [
        ("end(ptr, i1)", "i1 @llvm.coro.end(ptr %h, i1 false)"),
        ("end(ptr, i1, token)", "i1 @llvm.coro.end(ptr %h, i1 true, token none) nounwind"),
        ("end.async(ptr, i1, ...)", "i1 (ptr, i1, ...) @llvm.coro.end.async(ptr %h, i1 false)"),
    ],
)
@pytest.mark.parametrize("result", ["%1", "true"])
def test_an_end_that_returns_a_value_is_upgraded_for_llvm(parse, declared, call, result):
    text = (
        f"declare i1 @llvm.coro.{declared}\ndefine i1 @f(ptr %h) {{\n  call {call}\n  ret i1 {result}\n}}\n"
    )
    module = parse(text)
    read = ir.parse(module.bitcode()).text()
    assert "call void" in read and ("llvm.coro.is_in_ramp" in read) == (result == "%1")
    assert module.text() == text


def test_clang_14s_coroutines_link(project):
    source = "void *f(void) { __builtin_coro_id(0, 0, 0, 0); return (void *)(long)__builtin_coro_end(0, 0); }"
    project.write({"a.cpp": source})
    project.run("clang++-14 -std=c++20 -Xclang -disable-llvm-passes -S -emit-llvm a.cpp")
    assert "call void @llvm.coro.end(ptr null" in project.run("keepmark ir link a.ll --verify -o -").stdout
