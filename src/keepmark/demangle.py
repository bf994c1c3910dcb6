"""Linker symbols to the names that programmers wrote."""

import os
import re
from collections.abc import Callable
from enum import Enum, auto
from functools import cache

import pycxxfilt

from keepmark.names import TARGET_CLONE

COMPILER_SUFFIXES = re.compile(
    r"(?<=.)(\.(lto_priv|llvm|constprop|isra|part|cold|localalias|__uniq|specialized|clone|cfi|\d+|[\da-f]{32}))+$"
)
FRAGMENT = re.compile(r"\.(cold|part|localalias)\b")  # a part that the compiler split off
C_STATIC_LOCAL = re.compile(r"(\w+)\.([^\W\d]\w*)")
OBJC_CATEGORY = re.compile(r"_OBJC_\$_CATEGORY_(?!(?:INSTANCE|CLASS)_METHODS_|PROTOCOLS_)(\w+?)_\$_(\w+)")
RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
RUST_ESCAPE = re.compile(r"(?:(?<=::)|^)_(?=\$)|\$(\w+?)\$|\.\.")
RUST_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}

RUST_IMPL = re.compile(r"^<(?:&(?:mut )?)?([\w:]+).*?>(?=::)")
# All but the names of C, and the static locals of a global function
MANGLED_IN_A_SCOPE = re.compile(r"_Z(?!(?:GV)?ZL?\d)|_R|\?")

# The unnamed namespace, and the inline ones of libstdc++ and libc++
UNSAID_NAMESPACE = re.compile(
    r"\(anonymous namespace\)::|`anonymous namespace'::|(?<=::)(__cxx11|_V2|__(ndk)?\d)::"
)
ABI_TAG = re.compile(r"\[abi:\w+\]")
SPECIAL_NAME = re.compile(r"(?:[A-Za-z -]+ (?:for|to) )+")
TOKEN = re.compile(
    r"""\(anonymous\ namespace\) | `anonymous\ namespace'
      | \boperator(?: \(\) | \[\] | <=> | ->\*? | (?:<<=?|>>=?|[-+*/%^&|~!=<>,]=|[-+&|]{2})(?=[<(]|$)
                    | [-+*/%^&|~!=<>,] | ["\ ][^(]* )
      | \w+ | .""",
    re.VERBOSE,
)
# Where no operator is named, these give the same answers as TOKEN in far fewer steps.
LONG_TOKEN = re.compile(r"\(anonymous namespace\)|`anonymous namespace'|[\w:~]+|.")
BRACKET = re.compile(r"[][(){}<>]")
QUALIFIERS = re.compile(r"(?: const| volatile| restrict| &&?)*")
LOCAL_SCOPE = re.compile(r"\)[ a-z&]*::")  # as in `f(int) const::counter`
CLOSERS = {"(": ")", "<": ">", "{": "}", "[": "]"}
DEEPEST_PLAIN_TEMPLATE = 6


class Demangler(Enum):
    """They differ in details that a version script must match, such as the space in `A<B<int> >`."""

    LIBIBERTY = auto()
    LLVM = auto()
    LLVM_14 = auto()


def without_suffix(symbol: str) -> str:
    """The symbol as it was before a compiler cloned, split or renamed it."""
    return COMPILER_SUFFIXES.sub("", symbol) if "." in symbol else symbol


def earlier_names(symbol: str) -> list[str]:
    """The symbol, and what it may have been before each of its suffixes was added."""
    names, plain = [symbol], without_suffix(symbol)
    while names[-1] != plain:
        names.append(names[-1].rpartition(".")[0])
    return names


def signature(symbol: str) -> str | None:
    """The whole demangled form, or None if the symbol is not mangled."""
    if not symbol.startswith(("_", "?")):  # the demangler would read a plain `f` as the type `float`
        return None
    try:
        return pycxxfilt.demangle(without_suffix(symbol))
    except ValueError:
        return None


def linker_signature(symbol: str, demangler: Demangler) -> str:
    """What a linker matches `extern "C++"` patterns against."""
    if not symbol.startswith("_Z"):
        return symbol
    if demangler is Demangler.LIBIBERTY and (demangle := _libiberty()):
        return demangle(symbol)
    text = signature(symbol) or symbol
    return text if demangler is Demangler.LLVM else re.sub(r"(?<!operator)>(?=>)", "> ", text)


@cache
def _libiberty() -> Callable[[str], str] | None:
    """libstdc++'s demangler is built from libiberty's source. None on a system without it."""
    import ctypes

    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    convert, free = library["__cxa_demangle"], library["free"]
    convert.restype = ctypes.c_void_p

    def demangle(symbol: str) -> str:
        text = ctypes.c_void_p(convert(os.fsencode(symbol), None, None, None))
        demangled = os.fsdecode(ctypes.string_at(text)) if text else symbol
        free(text)
        return demangled

    return demangle


def readable(symbol: str) -> str:
    """The qualified name, with no type, parameter list, version or compiler suffix."""
    if symbol.isidentifier() and symbol[0] != "_":
        return symbol
    if symbol.startswith("_OBJC") and (category := OBJC_CATEGORY.fullmatch(without_suffix(symbol))):
        return f"{category[1]}({category[2]})"
    if not symbol.startswith("?"):
        symbol = symbol.partition("@")[0] or symbol
    demangled = signature(symbol)
    if demangled is None:
        plain = without_suffix(symbol)
        static_local = C_STATIC_LOCAL.fullmatch(plain)
        if static_local and re.fullmatch(TARGET_CLONE, plain):
            return plain
        return "::".join(static_local.groups()) if static_local else plain
    if symbol.startswith("_R"):
        return demangled
    if RUST_HASH.search(demangled, len(demangled) - len("::h") - 16):
        return RUST_ESCAPE.sub(_rust_character, RUST_HASH.sub("", demangled))
    if "[" in demangled:
        demangled = ABI_TAG.sub("", demangled)
    special = SPECIAL_NAME.match(demangled) if " for " in demangled or " to " in demangled else None
    prefix, declaration = (special[0], demangled[special.end() :]) if special else ("", demangled)
    return prefix + (_plain_name(declaration) or _declared_name(declaration) or declaration)


def parameters(symbol: str) -> str:
    """A C++ function's parameter list and qualifiers, as in `(int) const`. Empty for anything else."""
    text = signature(symbol) or ""
    end, depth = text.rfind(")"), 0
    if end < 0 or not QUALIFIERS.fullmatch(text, end + 1):
        return ""
    for bracket in reversed(list(re.finditer(r"[()]", text))):
        depth += 1 if bracket[0] == ")" else -1
        if not depth:
            return text[bracket.start() :]
    return ""


def within(text: str) -> str:
    """With each symbol that it embeds made readable, as in `.text._Z3runv` or `_GLOBAL__sub_I__Z3runv`."""
    return re.sub(r"(?<![^\W_])_Z\w+", lambda symbol: readable(symbol[0]), text)


def scopes(symbol: str) -> list[str]:
    """Its readable name in parts, outermost first. A vtable or the like has the parts of its class."""
    name = readable(symbol)
    if not MANGLED_IN_A_SCOPE.match(symbol):
        return [name]
    special = SPECIAL_NAME.match(name)
    # Rust writes a method of a trait as `<Type as Trait>::method`.
    name = name[special.end() :] if special else RUST_IMPL.sub(r"\1", name)
    parts, position = [""], 0
    while token := TOKEN.match(name, position):
        position = _past_bracket(name, position) if token[0] in CLOSERS else token.end()
        if name.startswith("::", token.start()):
            parts.append("")
            position += 1
        else:
            parts[-1] += name[token.start() : position]
    return parts


def as_written(name: str) -> str:
    """A readable name as a call spells it: with no template arguments, and no namespace that goes unsaid."""
    plain, position = "", 0
    while "<" in name and (token := TOKEN.match(name, position)):
        is_arguments = token[0] == "<" and position > 0
        position = _past_bracket(name, position) if is_arguments else token.end()
        plain += "" if is_arguments else token[0]
    return UNSAID_NAMESPACE.sub("", plain or name) if "::" in name else plain or name


def spellings(name: str, symbol: str) -> set[str]:
    """The ways in which a source may call what has this readable name."""
    found = {name, plain := as_written(name)}
    if not re.match(r"_?_R|_?_ZN.*17h[0-9a-f]{16}E", symbol):
        return found
    plain = plain.removesuffix("::").replace("::::", "::")
    # A method goes by its type and by its trait.
    method = re.fullmatch(r"<([\w:]+)(?: as ([\w:]+))?>(::.*)", plain)
    paths = {owner + method[3] for owner in method.groups()[:2] if owner} if method else {plain}
    # The standard library defines things in private modules, and exports them from the one above.
    public = r"^(?:std|core|alloc)(::\w+)(?:::[a-z_]\w*(?=::))*"
    return found | paths | {re.sub(public, r"std\1", each) for each in paths}


def template_name(part: str) -> str | None:
    """One of `scopes` without its template arguments, or None if it has none."""
    opening = next((token for token in TOKEN.finditer(part) if token[0] == "<"), None)
    return part[: opening.start()] if opening and not part.startswith("{") else None


def _rust_character(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return "::" if escape[0] == ".." else ""
    if re.fullmatch(r"u[0-9a-f]{2,4}", escape[1]):
        return chr(int(escape[1][1:], 16))
    return RUST_ESCAPES.get(escape[1], escape[0])


def _plain_name(declaration: str) -> str | None:
    """What `_declared_name` gives, in one step. None for the few declarations that need all its rules."""
    found = _plain_declaration().match(declaration)
    if not found or "operator" in declaration or "decltype" in declaration:
        return None
    return None if LOCAL_SCOPE.search(declaration, found.end()) else found[1]


@cache
def _plain_declaration() -> re.Pattern[str]:
    """Any words of a type, then a name with its template arguments, then the parameters or the end."""
    name = rf"(?>(?:[\w:~]++|\(anonymous namespace\)|{_plain_arguments().pattern})+)"
    return re.compile(rf"(?>(?:({name})(?:[ *&]++(?=\w|\(anonymous))?)+)(?:\(|$)")


@cache
def _plain_arguments() -> re.Pattern[str]:
    """A template's arguments, if brackets other than angles nest at most twice in them."""
    arguments, bracketed = "(?!)", r"\((?>(?:[^][(){}]++|\([^][(){}]*+\))*)\)|\[\d*\]"
    for _ in range(DEEPEST_PLAIN_TEMPLATE):
        arguments = rf"<(?>(?:[^][(){{}}<>]++|{bracketed}|{arguments})*)>"
    return re.compile(arguments)


def _declared_name(declaration: str) -> str:
    """The name in a C++ declaration: `int *a::f<int>(char) const` gives `a::f<int>`."""
    name, position, tokens = "", 0, TOKEN if "operator" in declaration else LONG_TOKEN
    while token := tokens.match(declaration, position):
        text, position = token[0], token.end()
        if text in (" ", "*", "&"):  # all so far was the type
            name = ""
        elif text == "(" and not name and declaration[position : position + 1] in "*&_":
            continue  # a declarator in brackets, as when a function pointer is returned
        elif text == "(":
            if name not in ("", "decltype") and not LOCAL_SCOPE.search(declaration, position):
                break
            qualifiers = QUALIFIERS.match(declaration, _past_bracket(declaration, token.start()))
            position = qualifiers.end() if qualifiers else len(declaration)
            if name not in ("", "decltype") and not declaration.startswith("::", position):
                break
        elif text in ("<", "{"):
            position = _past_bracket(declaration, token.start())
            name += declaration[token.start() : position]
        elif text in (")", "["):
            break
        else:
            name += text
    return name


def _past_bracket(text: str, start: int) -> int:
    if (plain := _plain_arguments().match(text, start)) and "operator" not in plain[0]:
        return plain.end()
    expected: list[str] = []
    for token in (TOKEN if "operator" in text else BRACKET).finditer(text, start):
        if token[0] in CLOSERS and not (token[0] == "<" and expected[-1:] == [")"]):
            expected.append(CLOSERS[token[0]])
        elif expected and token[0] == expected[-1]:
            expected.pop()
            if not expected:
                return token.end()
    return len(text)
