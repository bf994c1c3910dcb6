"""The families of library symbols that `ban` in keepmark.toml can name.

Each is a regular expression over linker symbols, for newlib, picolibc, avr-libc, glibc, libgcc, compiler-rt,
libstdc++ and libc++.
"""

from typing import NamedTuple


class Ban(NamedTuple):
    what: str
    symbols: str
    is_about_libraries: bool = True  # a project's own version may be how it avoids the library's


def _soft_float(modes: str, arm_types: str) -> str:
    """GCC's machine modes name the helpers, as in `__addsf3`; Arm's run-time ABI has its own names."""
    mode, arm = f"[{modes}]", f"[{arm_types}]"
    return rf"""
        __(add|sub|mul|div|neg|cmp|unord|eq|ne|ge|lt|le|gt|powi){mode}f[23] | __(mul|div){mode}c3
      | __(extend|trunc)({mode}f[a-z]f|[a-z]f{mode}f)2 | __fix(uns)?{mode}f[sdt]i | __float(un)?[sdt]i{mode}f
      | __aeabi_({arm}(add|r?sub|mul|div|neg|cmp\w+|2\w+) | c{arm}r?cmp\w+ | (u?[il]|[fh])2{arm}(_alt)?)
      | __gnu_({arm}2h|h2{arm})_\w+
    """


BANS = {
    "heap": Ban(
        "the heap",
        r"""
            _?(malloc|calloc|realloc|memalign|p?valloc|free|sbrk)(_r)? | reallocf | reallocarray
          | aligned_alloc | posix_memalign | __malloc_(malloc|free) | _Zn[wa][jm]\w* | _?(str|wcs)n?dup(_r)?
        """,
    ),
    "float": Ban("a floating-point helper", _soft_float("hbsdtx", "fd"), is_about_libraries=False),
    "double": Ban("a double-precision helper", _soft_float("dtx", "d"), is_about_libraries=False),
    "exceptions": Ban(
        "exception handling",
        r"""
            __cxa_(throw|rethrow|allocate_exception|begin_catch|end_cleanup|call_unexpected)
          | __g(xx|cc)_personality_\w+ | __aeabi_unwind_cpp_pr\d
          | _Unwind_(SjLj_)?(RaiseException|Resume)
        """,
    ),
    "stdio": Ban(
        "stdio",
        r"""
            (_|__(isoc\d+|[dfilm])_)?s?v?(f|s|sn|as|asn|d)?i?w?(printf|scanf)(_r|_P)?
          | __v?(f|s|sn|as|d)?printf_chk
          | _?(f?puts|f?putc|putchar|f?gets|f?getc|getchar|ungetc|getline|getdelim|perror|setv?buf
              |f(re|d|mem)?open(64)?|fclose|fread|fwrite|fflush|fseeko?|ftello?)(_unlocked)?(_r|_P)?
          | __sinit | _ZSt[45]w?(cout|cerr|clog|cin) | _ZNSt8ios_base4InitC\dEv
          | _ZNSt3__1[45]w?(cout|cerr|clog|cin)E
        """,
    ),
}
