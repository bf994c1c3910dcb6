"""Which LLVM a module was written for. Text does not say, so this goes by what is in it."""

import re
from functools import cached_property

from keepmark.ir.errors import IRError
from keepmark.ir.syntax.keywords import ATTRIBUTES, LATER_WORDS
from keepmark.ir.syntax.lexer import INERT

LAST_TYPED_RELEASE = 14
"""The last release to write typed pointers unless told otherwise."""
NEWEST_RELEASE = 22

# Few runs need these three, so they are compiled on first use.
_WORD = rf"{INERT}|(?<![-\w$.%@!])([a-z]\w*+)(?![-$.:])"
_PTR = rf"{INERT}|(?<![-\w$.%@!])(ptr)(?![-\w$.:])( addrspace\([^)]*\))?"
_PTR_WITH_POINTEE = r"\bptr\b[^,()]*\b(?:byval|byref|sret|inalloca|preallocated|elementtype)\("
_POINTER = re.compile(rf"{INERT}|\*|p(?<![-\w$.%@!]p)tr(?![-\w$.:])")
_CLANG = re.compile(r'!\{!"((?:[^"\n]* )?)clang version ([0-9]{1,3})\.')
_DEBUG_RECORD = re.compile(r"#dbg_[a-z_]+\(")
_LATER_SYNTAX = {
    21: re.compile(r" captures\((?:none|address|read_provenance|provenance|ret:)"),
    19: _DEBUG_RECORD,
    16: re.compile(r" memory\((?:none|read|write|argmem|inaccessiblemem)"),
}


class Dialect:
    def __init__(self, source: str, name: str) -> None:
        self._source, self._name = source, name
        self.triple = ""
        self.accepted_attributes: set[object] = set()
        """What `core.targets` has checked already, as a pass often sets one attribute on every function."""
        self.is_from_llvm = False
        """llvmlite printed it, whichever compiler first wrote it."""

    @cached_property
    def pointers(self) -> str | None:
        """`typed` or `opaque`, by the first pointer type; None if there is none."""
        kinds = {"*": "typed", "ptr": "opaque"}
        return next((kinds[each[0]] for each in _POINTER.finditer(self._source) if each[0] in kinds), None)

    @cached_property
    def version(self) -> int | None:
        """The release of LLVM that must be able to read the module, where that shows. It can be assigned."""
        # A plain search skips most of a large module several times as fast as the pattern would.
        start = self._source.rfind("\n", 0, self._source.find("clang version ")) + 1
        signed = _CLANG.findall(self._source, start)
        idents = [int(number) for vendor, number in signed if "Apple" not in vendor]
        version = max(idents, default=LAST_TYPED_RELEASE if self.pointers == "typed" else None)
        if version is None or (self.pointers == "opaque" and version <= LAST_TYPED_RELEASE):
            return None
        # A later tool may have rewritten what an earlier compiler signed.
        if any(since > version and syntax.search(self._source) for since, syntax in _LATER_SYNTAX.items()):
            return None
        return version

    @property
    def is_coff(self) -> bool:
        is_windows = re.search(r"windows|win32|mingw|cygwin|uefi", self.triple)
        return bool(is_windows) and not self.triple.endswith(("elf", "macho"))

    @property
    def writes_typed_pointers(self) -> bool:
        """With nothing to go by, typed pointers are what every release reads."""
        if self.pointers:
            return self.pointers == "typed"
        if self.version:
            return self.version <= LAST_TYPED_RELEASE
        return not any(syntax.search(self._source) for syntax in _LATER_SYNTAX.values())

    @property
    def lacks_ptr(self) -> bool:
        """Whether the module shows that its LLVM cannot read `ptr`."""
        return bool(self.pointers or self.version) and self.writes_typed_pointers

    @property
    def is_older(self) -> bool:
        """Whether some of what LLVM reads today may not suit the module."""
        return (self.version or NEWEST_RELEASE) < NEWEST_RELEASE or self.lacks_ptr

    def check_words(self, text: str) -> None:
        """Refuse new text with a type, instruction, flag or attribute that the module's LLVM lacks."""
        for word in dict.fromkeys(re.findall(_WORD, text)) if self.is_older else ():
            self.require(ATTRIBUTES[word].since if word in ATTRIBUTES else LATER_WORDS.get(word, 0), word)

    @cached_property
    def attribute_groups(self) -> str:
        """The lines that defined attribute groups when the module was read."""
        return "".join(re.findall(r"\nattributes #.*", self._source))

    @property
    def has_debug_records(self) -> bool:
        return bool(_DEBUG_RECORD.search(self._source))

    def require(self, since: int, what: str) -> None:
        if self.version is not None and self.version < since:
            raise IRError(f"{self._name}: {what} needs LLVM {since}, and this is IR for LLVM {self.version}")

    def pointer_to(self, pointee: str, address_space: int = 0) -> str:
        space = f" addrspace({address_space})" if address_space else ""
        return f"{pointee}{space}*" if self.writes_typed_pointers else f"ptr{space}"


def has_ptr(text: str) -> bool:
    return "ptr" in text and any(word for word, _ in re.findall(_PTR, text))


def with_typed_pointers(text: str) -> str:
    """The text with `i8*` for each `ptr`."""
    if re.search(_PTR_WITH_POINTEE, text):
        raise IRError(f"the module has typed pointers: write the pointer's own type in {text[:60]!r}")
    return re.sub(_PTR, lambda match: f"i8{match[2] or ''}*" if match[1] else match[0], text)


def cast(value: str, given: str, wanted: str) -> str:
    """The constant `value`, a pointer of type `given`, as one of type `wanted`."""
    if given == wanted:
        return value
    operator = "bitcast" if address_space_of(given) == address_space_of(wanted) else "addrspacecast"
    return f"{operator} ({given} {value} to {wanted})"


def address_space_of(text: str) -> int:
    """The address space of a pointer type, or in an `addrspace(N)` clause."""
    match = re.search(r"addrspace\s*\(\s*([0-9]{1,9})\s*\)\s*\*?\Z", text)
    return int(match[1]) if match else 0
