"""What belongs to the C and C++ runtimes. An initialiser that only calls on them registers nothing."""

import os
import re

RUNTIME_SYMBOL = re.compile(
    rb"""(?x) _{0,2}Z (T[VIST]|GV)? Z? N? K? (S[tabsiod]|9__gnu_cxx|10__cxxabiv1)
    | _{0,2}Z(n[wa]|d[la]) | \?\?(2|3|_U|_V)@ | \?.*@std@@
    | _{2,3}(cxa_|gxx_|gcc_|aeabi_|stack_chk_|dso_handle|[a-z]*san_|gcov|llvm_|cpu_|tls_get|wrap_(malloc|_Zn))
    | _?(_Unwind_|_GLOBAL_OFFSET_TABLE_|DW\.ref\.|_ITM_)
    | _?(malloc|calloc|realloc|free|abort|atexit|mem(cpy|set|move|cmp)|__assert\w*|_?sbrk)$"""
)
RUNTIME_FILE = re.compile(
    r"(lib(c|g|m|m-[\d.]+|dl|rt|pthread|nosys|rdimon|gcc|stdc\+\+|supc\+\+|c\+\+(abi)?|unwind|atomic|[altu]b?san|"
    r"clang_rt|cmt|mingw\w*|msvcrt\w*|ucrt\w*)(_\w+)?|S?crt\w*|ld-[\w-]+)(\..*)?"
)


def is_runtime_file(path: str) -> bool:
    return RUNTIME_FILE.fullmatch(os.path.basename(path)) is not None
