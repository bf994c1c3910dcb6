"""A plugin, or `exports` in keepmark.toml, needs a symbol that is not in the image's dynamic symbol table.

The image links, and `dlopen` or `dlsym` then fails. The finding says what hid the symbol: its visibility, a
version script, `--exclude-libs`, or a program's link that does not ask for it. A name that a plugin looks up
with `dlsym` is seen only if `exports` lists it, and one that the image does not define at all is taken to
come from elsewhere.

Bad:

    gcc host.c -o app

Good:

    gcc host.c -Wl,--export-dynamic-symbol=host_log -o app
"""

import os
from collections.abc import Iterable, Iterator, Sequence

from keepmark.checks import incomplete
from keepmark.checks.rule import Needs, rule
from keepmark.errors import KeepmarkError
from keepmark.explain.findings import diagnosis_of
from keepmark.explain.hiding import why_not_exported
from keepmark.hosts import as_text
from keepmark.link.elf.libraries import needed_by
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.image import LinkedElf
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol

CODE = Code("not-exported", Severity.ERROR, __doc__)
FEW = 3  # More are better exported all at once.


@rule(CODE, needs=Needs.SYMBOLS, keys=("exports", "plugins"))
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (policy.exports or policy.plugins):
        return
    if not image.knows_exports:
        message = f"the record of {image.path} does not say what it exports, so that was not checked"
        fix = "Link it again under `keepmark run`. Only ELF and Mach-O exports are read."
        yield incomplete.CODE.finding(image.path, (image.path, None), message, fix)
        return
    for pattern in policy.exports:
        yield from _listed(image, pattern, policy)
    yield from _for_plugins(image, policy.plugins)


def _listed(image: LinkedImage, pattern: str, policy: Policy) -> Iterator[Finding]:
    symbols = [each for each in image.matching(pattern) if each.is_emitted]
    named = [each for each in symbols if pattern in (each.name, each.linker_name)]
    # A glob means the user's external definitions, and not the static helpers that share their prefix.
    meant = [each for each in symbols if each.is_external and (named or each.object.is_own)]
    for symbol in _one_of_each_name(meant or named):
        if not symbol.is_exported:
            need = "listed in `exports`" if symbol in named else f"matched by `{pattern}` in `exports`"
            yield _finding(symbol, need, len(meant))
    if not (meant or named or any(each.is_exported for each in image.named(pattern))):
        fix = image.did_you_mean(pattern, "Link what defines it, or correct the name.")
        message = f"`exports` lists `{pattern}`, and {image.title} has no such external definition"
        yield CODE.finding(pattern, policy.place("exports", pattern), message, fix)


def _for_plugins(image: LinkedImage, paths: Sequence[str]) -> Iterator[Finding]:
    plugins = list(map(_open_plugin, paths))
    if os.path.realpath(image.path) in map(os.path.realpath, paths):
        return
    for plugin in plugins:
        hidden = {
            name: symbol
            for name in plugin.unversioned_imports()
            for symbol in _one_of_each_name(filter(_could_be_exported, image.named(as_text(name))))
            if not symbol.is_exported
        }
        if not hidden:
            continue
        host = [LinkedElf(open_contents(image.path))] if os.path.exists(image.path) else []
        elsewhere, not_found = needed_by([plugin, *host])
        elsewhere.update(name for each in plugins for name in each.dynamic_symbols().defined)
        for name in sorted(hidden.keys() - elsewhere):
            finding = _finding(hidden[name], f"needed by {plugin.contents.path}", len(hidden))
            if not_found:
                doubt = f"; {', '.join(not_found)} may define it, but was not found"
                finding = finding._replace(
                    severity=Severity.NOTE, message=finding.message + doubt, group=None
                )
            yield finding


def _open_plugin(path: str) -> LinkedElf:
    contents = open_contents(path)
    if contents.format is not Format.ELF or not (plugin := LinkedElf(contents)).is_dynamic:
        raise KeepmarkError(f"{path}: --plugin needs an ELF shared library")
    return plugin


def _could_be_exported(symbol: Symbol) -> bool:
    return symbol.is_external and (symbol.object.is_loaded or symbol.object.is_own)


def _one_of_each_name(symbols: Iterable[Symbol]) -> list[Symbol]:
    """The one that won the name, or else the first that could have."""
    chosen: dict[str, Symbol] = {}
    for symbol in sorted(symbols, key=lambda each: not each.has_won):
        chosen.setdefault(symbol.linker_name, symbol)
    return list(chosen.values())


def _finding(symbol: Symbol, need: str, count: int) -> Finding:
    """`count` is how many definitions are needed together."""
    loss = diagnosis_of(symbol) if symbol.loss in (Cause.MEMBER_NOT_LOADED, Cause.SCRIPT_DISCARD) else None
    reason, fix = why_not_exported(symbol.image.symtab, symbol.sym, count > FEW, loss)
    fault = f"{need}, and not exported from {symbol.image.title}: {reason}"
    message = f"`{symbol.name}` is {fault}"
    return CODE.finding(symbol.name, symbol.place, message, fix, group=f"definitions are {fault}")
