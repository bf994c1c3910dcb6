"""The families of library functions that `ban` in keepmark.toml can name.

Each is a regular expression over functions as a source calls them, and over the helpers behind those in
newlib, picolibc, avr-libc, glibc, musl, libgcc, compiler-rt, libstdc++ and libc++.
tests/policy/test_libraries.py holds them against the libraries' own headers and symbol tables.
"""

import re
from functools import cache
from typing import NamedTuple

from keepmark.names import as_called


class Ban(NamedTuple):
    what: str
    symbols: str
    is_about_libraries: bool = True  # A project's own version may be how it avoids the library's.
    imports: str = "(?!)"  # These lead to the family inside a shared library, where no chain can be followed.

    def covers(self, symbol: str, is_imported: bool = False) -> bool:
        pattern = _compiled(f"{self.symbols} | {self.imports}" if is_imported else self.symbols)
        return bool(
            pattern.fullmatch(symbol) or (symbol[:2] != "_Z" and pattern.fullmatch(as_called(symbol)))
        )


@cache
def _compiled(symbols: str) -> re.Pattern[str]:
    """A wrapper counts as the function, and so does a clone such as `malloc.part.0`."""
    return re.compile(rf"(?x)(__wrap_)?({symbols})(\.\w+\.\d+)*")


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
        # Placement `new` has more parameters than these, and takes no memory.
        r"""
            (_|__libc_)?(malloc|calloc|realloc|memalign|p?valloc|free|sbrk)(_r)? | reallocf | reallocarray
          | aligned_alloc | posix_memalign | __malloc_(malloc|free) | _{0,2}(str|wcs)n?dup(_r)?
          | _Zn[wa][jmy](St11align_val_t)?(RKSt9nothrow_t)?
        """,
        imports=r"""
            v?asprintf | getline | getdelim | open_w?memstream | __cxa_allocate_exception
          | (fd)?opendir | scandir(at)? | glob | wordexp | regcomp | getaddrinfo | tempnam
          | canonicalize_file_name | get_current_dir_name
          | _ZN(St7__cxx1112basic_stringI\w+?E|St3__112basic_stringI\w+?EE|Ss)
            ( \d+(_M_(create|construct|append|assign|replace|mutate)|_S_create|__init|__grow_by|__assign
                 |append|assign|insert|replace|reserve|resize|push_back)
            | (C[12]|aS)(?!E(v|O)) | pL )\w*
          | _ZN(St7__cxx11|St3__1|St)\d+basic_[io]?string(stream|buf)I\w+
        """,
    ),
    # avr-libc's helpers start with `__fp_`, but newlib's `__fp_lock` locks a FILE.
    "float": Ban(
        "a floating-point helper",
        _soft_float("hbsdtx", "fd") + r"| __fp_(?!(un)?lock)\w+",
        is_about_libraries=False,
    ),
    "double": Ban("a double-precision helper", _soft_float("dtx", "d"), is_about_libraries=False),
    "exceptions": Ban(
        "exception handling",
        r"""
            __cxa_(throw|rethrow|allocate_exception|begin_catch|end_cleanup|call_unexpected)
          | __g(xx|cc)_personality_\w+ | __aeabi_unwind_cpp_pr\d
          | _Unwind_(SjLj_)?(RaiseException|Resume)
        """,
        imports=r"_ZN?St(3__1)?\d+(__throw_|rethrow_exception)\w+ | __cxa_(bad_cast|bad_typeid|throw_\w+)",
    ),
    "stdio": Ban(
        "stdio",
        r"""
            (_|__[dfilm]_|obstack_)?s?v?(f|s|sn|as|asn|d)?i?w?(printf|scanf)(f|_r|_P)?
          | _{0,2}( f?(put|get)(w?s|w?c) | (put|get)(w|w?char|line|delim) | ungetw?c | fgetln | perror
                  | setv?buf | setbuffer | setlinebuf | fwide | f(re|d|mem|un|dev)?open(cookie)?
                  | p(open|close) | open_w?memstream | tmpfile | fclose(all)? | fdev_close | fread | fwrite
                  | fflush | fpurge | fseeko? | ftello? | f[gs]etpos | rewind | clearerr | feof | ferror
                  | fileno | f(try|un)?lockfile
                  )(_unlocked)?(_r|_P)?
          | __(sinit|s(rget|wbuf)(_r)?|w?(overflow|uflow))
          | _ZN?St(3__1)?[45]w?(cout|cerr|clog|cin)E? | _ZNSt8ios_base4InitC\dEv
          | _ZSt21ios_base_library_initv | _ZNK?S[oid]\w+ | _ZSt16__ostream_insert\w+
          | _ZNK?(St7__cxx11|St3__1|St)\d+basic_([io]{0,2}(f|string)?stream|(file|string)buf)I\w+
        """,
        imports=r"(_IO_2_1_|__)?std(in|out|err)[_p]?",
    ),
}
FAMILIES = {name: ban.covers for name, ban in BANS.items()}
