"""keepmark.toml forbids or bans a function or variable that the image holds or imports.

A name means the function as the source calls it. So `sscanf` also means `__isoc99_sscanf`, which glibc's
headers put in its place, and a function that was inlined counts if debug information shows it. So does
glibc's inline `getline` or `atoi`, by the call that is left of it. The finding gives the chain that keeps it,
and the best place to cut in your own code.

A call that the compiler removed, or rewrote as another, is not found. `-fno-builtin` keeps such calls.

Bad:

    char *line = malloc(80);

Good:

    static char line[80];
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from keepmark.checks import incomplete
from keepmark.checks.rule import Needs, rule
from keepmark.demangle import parameters, spellings
from keepmark.explain.findings import and_more
from keepmark.explain.unwanted import (
    NO_CUT,
    InlinedUse,
    Presence,
    inlined_uses,
    joint_presence,
    presence_of,
    presence_of_import,
)
from keepmark.model.findings import Caller, Code, Finding, Place, Severity
from keepmark.names import INLINE_FORMS, all_called_as, as_called
from keepmark.policy.bans import BANS, Ban
from keepmark.policy.model import Policy
from keepmark.policy.patterns import Patterns
from keepmark.policy.spelling import refuse_if_malformed
from keepmark.query.items import Atom, LinkedImage, Symbol
from keepmark.query.reach import is_live, own_users
from keepmark.query.sources import mentions

CODE = Code("forbidden-present", Severity.ERROR, __doc__)
LARGEST_STUB = 32  # A project's own `malloc` of this size can only trap or fail.


class _Unwanted(NamedTuple):
    place: Place  # in the policy
    why: str  # It reads on from the name: "is forbidden".


@rule(CODE, needs=Needs.SYMBOLS, keys=("forbid", "ban"))
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if policy.forbid:
        yield from _forbidden(image, policy)
    for key in dict.fromkeys(policy.ban):
        unwanted = _Unwanted(policy.place("ban", key), f"is banned as {BANS[key].what}")
        yield from _banned(image, BANS[key], unwanted)


def _forbidden(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    patterns = Patterns(policy.forbid)

    def entry_for(*names: str) -> _Unwanted | None:
        """A readable name comes first, and its symbol last."""
        called = (each for name in names for each in all_called_as(name))
        found = patterns.fitting(*names, *called, *spellings(names[0], names[-1]))
        return _Unwanted(policy.place("forbid", found[0]), "is forbidden") if found else None

    symbols = []
    for pattern in policy.forbid:
        symbols += (found := image.matching(pattern))
        if not found:
            refuse_if_malformed(policy, pattern)
    # A C library's own name for a function starts with an underscore, ends in 64, or has a `$`.
    renamed = (*image.containing("_", at_start=True), *image.containing("64"), *image.containing("$"))
    symbols += (
        each for each in renamed if _is_redirect(each) and patterns.fitting(*all_called_as(each.c_name))
    )
    kept = {each.atom: each for each in reversed(symbols) if not each.loss}
    whole = []
    for symbol, presence in zip(kept.values(), presence_of(list(kept.values())), strict=True):
        if unwanted := entry_for(symbol.name, symbol.c_name, symbol.linker_name):
            whole.append(_finding(image, unwanted, presence, own_users([symbol.atom]), symbol.atom.node))
    present = {as_called(each.name) for each in kept.values()}
    for name in image.imports:
        if unwanted := entry_for(image.readable(name), name):
            present.add(as_called(image.readable(name)))
            whole.append(_imported(image, unwanted, name))
    copies = defaultdict[str, list[Caller]](list)
    for use in inlined_uses(image, patterns.words):
        if use.name in present:
            copies[use.name] += (each._replace(is_beside_symbol=True) for each in use.callers if each.file)
        elif unwanted := entry_for(use.name, use.symbol):
            yield _inlined(image, unwanted, use)
    for finding in whole:
        listed = {(each.file, each.line) for each in finding.users}
        more = (each for each in copies[finding.name] if (each.file, each.line) not in listed)
        yield finding._replace(users=(*finding.users, *more))
    for name in INLINE_FORMS:
        if name not in present and (unwanted := entry_for(name)):
            yield from _in_inline_form(image, name, unwanted)


def _is_redirect(symbol: Symbol) -> bool:
    return not symbol.c_name.startswith("_Z") and as_called(symbol.c_name) != symbol.c_name


def _banned(image: LinkedImage, ban: Ban, unwanted: _Unwanted) -> Iterator[Finding]:
    """Each way into the family is one finding: `malloc`, and not also the `_malloc_r` behind it."""
    kept = {each.atom: each for each in reversed(list(image.where(ban.covers))) if _takes_room(each)}
    # The project's own small `printf` may be the very way in which it avoids the library's.
    own = {atom for atom, each in kept.items() if ban.is_about_libraries and each.object.units}
    theirs = kept.keys() - own
    users = {atom: own_users([atom], theirs) for atom in kept if atom in theirs}
    entries = [kept[atom] for atom in users if users[atom] or _is_first(atom, theirs)]
    if not ban.is_about_libraries:
        yield from _arithmetic(image, unwanted, entries, users)
    for symbol, presence in zip(entries, presence_of(entries), strict=True) if ban.is_about_libraries else ():
        group = f"symbols that are banned as {ban.what} come in by {presence.way_in}"
        yield _finding(image, unwanted, presence, users[symbol.atom], symbol.atom.node)._replace(group=group)
    for symbol in () if entries else (each for atom, each in kept.items() if _is_first(atom, own)):
        if symbol.atom.size > LARGEST_STUB:
            message = (
                f"`{symbol.name}` {unwanted.why}, and {image.title} holds the project's own version of it"
            )
            fix = "List it in `forbid` if this version is unwanted too, or else in `allow`."
            yield CODE.finding(symbol.name, symbol.place, message, fix, severity=Severity.NOTE)
    for name in image.imports:
        if ban.covers(image.symtab.without_prefix(name), is_imported=True):
            yield _imported(image, unwanted, name)


def _arithmetic(
    image: LinkedImage, unwanted: _Unwanted, helpers: list[Symbol], users: dict[Atom, list[Atom]]
) -> Iterator[Finding]:
    """One `0.9` that should be `0.9f` brings in several helpers, and is one finding with the whole saving."""
    by_users: defaultdict[frozenset[Atom], list[Symbol]] = defaultdict(list)
    for helper in sorted(helpers, key=lambda each: each.name):
        by_users[frozenset(users[helper.atom])].append(helper)
    for own, together in by_users.items():
        finding = _finding(image, unwanted, joint_presence(together), own, together[0].atom.node)
        if others := [f"`{each.name}`" for each in together[1:]]:
            # A baseline then notices a new helper as it does a new caller.
            listed = (*finding.users, *(Caller(each.name) for each in together[1:]))
            finding = finding._replace(message=f"{finding.message}; so are {and_more(others)}", users=listed)
        yield finding


def _takes_room(symbol: Symbol) -> bool:
    return not symbol.is_linkers and not symbol.loss


def _is_first(atom: Atom, family: set[Atom]) -> bool:
    """Whether the chain that keeps it passes no other member of the family."""
    return family.isdisjoint(atom.chain[:-1])


def _imported(image: LinkedImage, unwanted: _Unwanted, name: str) -> Finding:
    direct = [each for each in image.users_of(name) if is_live(each)]
    users = [each for each in direct if each.is_editable]
    users += own_users(each for each in direct if not each.is_editable)
    return _finding(image, unwanted, presence_of_import(image, name), users, name)


def _inlined(image: LinkedImage, unwanted: _Unwanted, use: InlinedUse) -> Finding:
    user, file, line, *_ = use.callers[0]
    message = f"`{use.name}` {unwanted.why}, and was inlined into `{user}` in {image.title}"
    fix = f"Remove the call of `{use.name}` from `{user}`."
    place = (file, line) if file else unwanted.place
    return CODE.finding(use.name, place, message, fix, users=tuple(use.callers))


def _in_inline_form(image: LinkedImage, name: str, unwanted: _Unwanted) -> Iterator[Finding]:
    """With no debug information, what is left of an inline function is the call that it makes."""
    form = INLINE_FORMS[name]
    symbols = [each for each in image.imports if as_called(each) == as_called(form) and each != "getdelim"]
    users = [user for each in symbols for user in image.users_of(each) if is_live(user)]
    if (linked := image.winner(form)) and not linked.loss and linked.object.is_library:
        users += linked.atom.referrers()
    # No source calls an internal name, so it stands for the function if that is its only use.
    is_sure = form in symbols and form.startswith("__") and list(INLINE_FORMS.values()).count(form) == 1
    for user in dict.fromkeys(users):
        file = user.object
        if file.is_library or image.lines.was_compiled_for(file.row):
            continue
        if is_sure or (file.source and mentions(file.source, name)):
            if not is_sure and mentions(file.source or "", as_called(form)):
                message = f"`{name}` {unwanted.why}, and may be what `{user.name}` calls `{form}` for"
                yield incomplete.CODE.finding(name, user.place, message, f"Compile {file.source} with `-g`.")
                continue
            message = f"`{name}` {unwanted.why}, and was inlined into `{user.name}` in {image.title}"
            fix = f"Remove the call of `{name}` from {file.source or f'`{user.name}`'}."
            yield CODE.finding(
                name, user.place, f"{message}, as a call of `{form}`", fix, users=(_as_caller(user),)
            )


def _callers(image: LinkedImage, users: Collection[Atom], target: int | str) -> Iterator[Caller]:
    """A baseline tells callers apart by their names and parameters, and `allow` by their files.

    With debug information they are the source's own functions, whatever was inlined into what. Two files may
    each have a static `init`, so a static is named with its file.
    """
    image.lines.fetch((each.node, target) for each in users)
    for user in users:
        sites = image.lines.of(user.node, target)
        source = next((each.source for each in user.object.units), "")
        has_inlined = any(len(each.frames) > 1 for each in sites)
        itself = _as_caller(user)._replace(name=_caller_name(user, user.name, source))
        yield from () if sites else [itself]
        for site in sites:
            frame = next(each for each in site.frames if each.file == site.file)
            caller = itself._replace(file=site.file, line=site.line)
            if has_inlined:
                caller = caller._replace(name=_caller_name(user, frame.function, frame.file))
            if frame != site.frames[-1]:
                caller = caller._replace(parameters=parameters(image.lines.symbols.get(frame, "")))
            yield caller


def _as_caller(user: Atom) -> Caller:
    listed = next((parameters(each.linker_name) for each in user.symbols), "")
    return Caller(user.name, user.place[0] or user.object.locations[0], None, listed)


def _caller_name(user: Atom, name: str, file: str) -> str:
    symbols = user.symbols if name == user.name else user.image.matching(name)
    is_static = file and (name != user.name or symbols) and not any(each.is_external for each in symbols)
    return f"{name} in {os.path.basename(file)}" if is_static else name


def _finding(
    image: LinkedImage, unwanted: _Unwanted, presence: Presence, users: Collection[Atom], target: int | str
) -> Finding:
    name = as_called(presence.name)
    alias = f", as `{presence.name}`" * (name != presence.name)
    message = f"`{name}` {unwanted.why}, and {presence.state}{alias}{presence.how}"
    callers = tuple(sorted(set(_callers(image, users, target)), key=repr))
    place, fix = presence.place or unwanted.place, presence.fix
    # With no cut, as when a vendor's code keeps it too, the project's own calls still have to go.
    own = [] if presence.place else [each for each in users if image.nodes.is_cuttable(each.node)]
    if fix == NO_CUT and own:
        first = min(_callers(image, own, target), key=repr)
        place, names = (first.file, first.line), sorted({f"`{each.name}`" for each in own})
        fix = f"Remove its use in {and_more(names)}; `keepmark why --all` shows what else keeps it."
    return CODE.finding(name, place, message, fix, chain=presence.chain, users=callers, how=presence.how)
