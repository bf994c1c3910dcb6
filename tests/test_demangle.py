import pytest

from keepmark.demangle import readable

NAMES = {
    "plain": "plain",
    "f": "f",
    "Pi": "Pi",
    "calls.0": "calls",
    "main.calls": "main::calls",
    "step.lto_priv.0": "step",
    "step.constprop.0.isra.0": "step",
    "open@@LIB_2": "open",
    "_Zbroken": "_Zbroken",
    "_ZN3dbgL9dump_heapEv": "dbg::dump_heap",
    "_ZN3dbgL9dump_heapEv.llvm.1234": "dbg::dump_heap",
    "_ZZN1a1fEiE1x": "a::f::x",
    "_ZN5LogIdILi7EE5valueE": "LogId<7>::value",
    "_Z1fIiEPT_S0_": "f<int>",
    "_Z1fIiEPFvvET_": "f<int>",
    "_Z1fIPFviEEvT_": "f<void (*)(int)>",
    "_Z1fB5cxx11v": "f",
    "_ZN12_GLOBAL__N_11fEv": "(anonymous namespace)::f",
    "_ZN1AD2Ev": "A::~A",
    "_ZN1AclEv": "A::operator()",
    "_ZN1AixEi": "A::operator[]",
    "_ZN1AlsEi": "A::operator<<",
    "_ZN1AltEi": "A::operator<",
    "_ZN1AlsIiEEbT_": "A::operator<<<int>",
    "_ZN1AptEv": "A::operator->",
    "_ZNK1AcviEv": "A::operator int",
    "_ZdaPv": "operator delete[]",
    "_ZTV3Foo": "vtable for Foo",
    "_ZThn8_N1A1fEv": "non-virtual thunk to A::f",
    "_ZN4core3ptr13drop_in_place17h0123456789abcdefE": "core::ptr::drop_in_place",
    "_ZN34_$LT$app..Id$u20$as$u20$Plugin$GT$3run17h0123456789abcdefE": "<app::Id as Plugin>::run",
    "_RNvCs1234_3app5TABLE": "app::TABLE",
}


@pytest.mark.parametrize(("symbol", "name"), NAMES.items())
def test_readable_name(symbol, name):
    assert readable(symbol) == name


def test_a_target_clone_is_no_static_of_its_function():
    symbols = ["f.avx2", "f.default.4", "f.arch_haswell", "f.count"]
    assert list(map(readable, symbols)) == ["f.avx2", "f.default", "f.arch_haswell", "f::count"]
