"""What was to replace a default lies in an archive member that the linker did not load.

A linker searches an archive only for what is undefined when it gets there. If only the C or C++ library calls
`malloc`, `operator new` or `_write`, that comes too late, and the program links with the toolchain's own.
Nor does a weak variable, a weak C++ function or a weak reference leave anything undefined. Each is reported
under the cause of the loss, `member-not-loaded`. A system call in C++ that lacks `extern "C"` is loaded, and
is `unreferenced`.

Bad:

    gcc main.o libpool.a -o app

Good:

    gcc main.o -Wl,-u,malloc libpool.a -o app
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.checks.victims import Harm, Verdict, replacement_verdict
from keepmark.explain.causes import LOST
from keepmark.explain.findings import diagnosis_of
from keepmark.explain.members import way_to_replace
from keepmark.explain.typos import replacing_default
from keepmark.link.facts import NameTrait
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding
from keepmark.names import ALLOCATORS, is_stub_library, sanitizer_of
from keepmark.objects.traits import Binding
from keepmark.policy.bans import BANS
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Object, Symbol
from keepmark.query.reach import is_live
from keepmark.query.unloaded import unloaded_of
from keepmark.query.weak_defaults import weak_defaults_of

CODE = LOST[Cause.MEMBER_NOT_LOADED]


@rule(CODE, LOST[Cause.UNREFERENCED])
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    yield from _of_weak_names(image)
    yield from _with_cxx_linkage(image)
    told: set[Object] = set()
    for symbol in _replacements(image):
        member = unloaded_of(image).of(symbol.object)
        if symbol.object in told or member.is_spare or member.runs_in_library:
            continue
        if victim := _used_in_its_place(image, symbol):
            told.add(symbol.object)
            message = f"`{symbol.name}` replaces nothing: nothing made the linker load {symbol.object.label}"
            finding = CODE.finding(
                symbol.name, symbol.place, message, way_to_replace(image.symtab, symbol.sym)
            )
            yield replacement_verdict(member, victim, _is_called(image, symbol)).on(finding)


def _of_weak_names(image: LinkedImage) -> Iterator[Finding]:
    """`default-handler` tells of C's weak functions."""
    for member in (each for each in unloaded_of(image).with_hooks() if not each.is_spare):
        externals = [each for each in member.object.symbols if each.binding == Binding.GLOBAL]
        is_all_asked_for = all(image.is_asked_for(each.linker_name) for each in externals)
        for symbol in externals:
            if symbol.rival and _is_default_in_use(symbol.rival) and not symbol.marked:
                verdict = replacement_verdict(member, "live code uses that default", is_called=False)
            elif is_all_asked_for and not symbol.rival and _is_null(image, symbol):
                # This is also how a part is made optional, for each program to ask for with `-u`.
                verdict = Verdict(
                    Harm.DOUBTFUL, "live code has only a weak reference to it, which stays null"
                )
            else:
                continue
            reason, fix = diagnosis_of(symbol)
            yield verdict.on(
                CODE.finding(symbol.name, symbol.place, f"`{symbol.name}` is lost: {reason}", fix)
            )


def _with_cxx_linkage(image: LinkedImage) -> Iterator[Finding]:
    """A stub is in use, beside an idle function of the project's that has its name but not its symbol."""
    weak = weak_defaults_of(image)
    stubs = (each for each in image.objects if each.is_loaded and is_stub_library(each.path))
    for stub in (symbol for each in stubs for symbol in each.symbols if symbol.has_won and not symbol.loss):
        for own in weak.namesakes(stub) if stub.is_function and stub.binding == Binding.GLOBAL else ():
            if own.c_name != own.name and own.is_external and own.object.is_loaded and weak.is_unused(own):
                message = f"`{own.name}` replaces nothing: its symbol is `{own.linker_name}`"
                message += f"; the image has that of {stub.object.name}"
                fix = replacing_default(image.symtab, own.sym, stub.sym)
                yield LOST[Cause.UNREFERENCED].finding(own.name, own.exact_place, message, fix)


def _is_default_in_use(symbol: Symbol) -> bool:
    is_default = symbol.binding == Binding.WEAK and not (
        symbol.section.is_grouped or symbol.object.is_library
    )
    if not is_default or symbol.c_name in weak_defaults_of(symbol.image).by_name:
        return False
    return symbol.loss is Cause.INLINED or (symbol.loss is None and bool(symbol.atom.referrers()))


def _is_null(image: LinkedImage, symbol: Symbol) -> bool:
    """In a link that failed, or in a library, the reference may be a strong one."""
    if (
        image.failure
        or image.is_shared
        or image.symtab.name_has(symbol.linker_name, NameTrait.IN_ANY_LIBRARY)
    ):
        return False
    return any(is_live(each) and not each.object.is_library for each in image.users_of(symbol.linker_name))


def _replacements(image: LinkedImage) -> list[Symbol]:
    """It is the program that chooses an allocator, and not its libraries. A sanitizer must have its own."""
    stubs = (each for each in image.objects if each.is_loaded and is_stub_library(each.path))
    names = [symbol.linker_name for each in stubs for symbol in each.symbols if symbol.has_won]
    names += (image.symtab.symbol_prefix + each for each in ALLOCATORS)
    found = [
        each
        for name in names
        for each in image.named(name)
        if each.binding == Binding.GLOBAL and each.object.is_own and not each.object.is_loaded
    ]
    if not found or image.is_shared:
        return []
    used = (*image.imports, *(each.linker_name for each in image.containing("san_init") if each.has_won))
    return [] if any(sanitizer_of(each) not in (None, "undefined") for each in used) else found


def _used_in_its_place(image: LinkedImage, symbol: Symbol) -> str | None:
    """A clause that shows it. `default-handler` tells of a weak default."""
    if rival := symbol.rival:
        is_theirs = rival.object.is_library and rival.c_name not in weak_defaults_of(image).by_name
        return f"the image has that of {rival.object.name}" if is_theirs and not rival.loss else None
    if symbol.linker_name in image.imports:
        return "the image imports it from a shared library"
    is_cxx = symbol.c_name.startswith("_Z")
    families = [BANS["heap"]] if is_cxx else [BANS["heap"], BANS["stdio"]]
    for name in image.imports if is_cxx or symbol.c_name == "malloc" else ():
        called = image.symtab.without_prefix(name)
        if called.startswith("_Z") >= is_cxx and any(
            each.covers(called, is_imported=True) for each in families
        ):
            return f"`{image.readable(name)}` uses that of its own library"
    return None


def _is_called(image: LinkedImage, symbol: Symbol) -> bool:
    """Whether the project's own code calls it, so that only the order of the link kept the member out."""
    users = symbol.rival.atom.referrers() if symbol.rival else image.users_of(symbol.linker_name)
    return any(not each.object.is_library for each in users)
