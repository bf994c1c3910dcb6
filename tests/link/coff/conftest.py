import pytest

from support import need


@pytest.fixture(autouse=True)
def toolchain():
    need("clang-22", "lld-link-22", "llvm-ar-22")
