"""Why a definition is not in an image's dynamic symbol table, and what would put it there."""

import os
import re
from collections.abc import Iterator
from functools import reduce

from keepmark.explain.conventions import conventions_of
from keepmark.explain.edits import add_attribute, edit_script, make_external
from keepmark.link.elf.exports import is_excluded
from keepmark.link.elf.rules import rules_of
from keepmark.link.facts import NameTrait
from keepmark.link.script.model import Place
from keepmark.link.script.sources import Role
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fixes import Action, Diagnosis, Fix
from keepmark.query.symtab import SymbolRef, Symtab, shown_path

VISIBLE = 'visibility("default")'


def why_not_exported(
    symtab: Symtab, sym: SymbolRef, is_one_of_many: bool, loss: Diagnosis | None
) -> Diagnosis:
    """Every obstacle, since the fix must remove them all. `loss` is what kept it out of the image."""
    record, symbol = symtab.record, symtab.record.symbol(sym.row)
    found, visible = [loss] if loss else [], add_attribute(symtab, sym, VISIBLE)
    # LTO hides whatever the link does not export, so there only its input's word counts.
    is_hidden = symtab.name_has(symbol, NameTrait.HIDDEN) and not symtab.name_has(
        symbol, NameTrait.INTERNALIZED
    )
    if not symtab.has_section(sym) or loss or symtab.name_has(symbol, NameTrait.INTERNALIZED):
        is_hidden |= symtab.name_has(symbol, NameTrait.DECLARED_HIDDEN)
    if not symtab.is_external(sym):
        found.append(
            Diagnosis("it is private to its file", Fix.of(make_external(symtab, sym), is_safe=False))
        )
    elif is_hidden:
        reason = "it has hidden visibility, from `-fvisibility=hidden` or an attribute"
        found.append(Diagnosis(reason, Fix.of(visible)))
    if record.format_facts.has_version_scripts and record.evidence is not EvidenceKind.IMAGE:
        found += _by_elf_options(symtab, sym, None if is_one_of_many else symbol)
    if not found:
        found.append(
            Diagnosis(
                "its visibility, or the link's list of exports, hides it", Fix.of(visible.clause, "list it")
            )
        )
    reasons, fixes = zip(*found, strict=True)
    return Diagnosis(", and ".join(reasons), reduce(Fix.then, fixes))


def _by_elf_options(symtab: Symtab, sym: SymbolRef, named: str | None) -> Iterator[Diagnosis]:
    """`named` is the symbol for a fix to name, or None for a fix that suits many."""
    record, rules = symtab.record, rules_of(symtab.record.linker)
    symbol = record.symbol(sym.row)
    options, file = record.options, record.files[sym.file]
    if not options["is_dynamic"]:
        yield Diagnosis(
            "the image is static, with no dynamic symbol table", Fix.of("link it without `-static`")
        )
    if is_excluded(file, options["excluded_libraries"]):
        archive = os.path.basename(file.path)
        yield Diagnosis(
            f"`--exclude-libs` hides all that comes from {archive}",
            Fix.of(f"give `--exclude-libs` only the archives to hide, and not {archive}"),
        )
    if symtab.script.versions.is_global(symbol, rules.demangler, rules.first_version_wins) is False:
        yield _by_version_script(symtab, symbol)
    if not (options["shared"] or options["export_dynamic"]):
        option = conventions_of(symtab).linker_option(f"--export-dynamic-symbol={symbol}")
        everything = conventions_of(symtab).linker_option("--export-dynamic")
        fix = Fix.of(option).or_else("with `-rdynamic`") if named else Fix.of(everything)
        yield Diagnosis("a program exports only what its link asks for", fix)


def _by_version_script(symtab: Symtab, symbol: str) -> Diagnosis:
    record = symtab.record
    if any(file.is_rustcs for file in record.files):
        return Diagnosis(
            "rustc's version script exports only what Rust defines",
            Fix.of("give it another name, and call that from a `#[no_mangle]` Rust function of this name"),
        )
    scripts = [each for each in record.scripts if each.role == Role.VERSION]
    paths = [shown_path(each.path, record.directory) for each in scripts]
    where = f"the version script {' or '.join(paths)}" if paths else "the script's VERSION command"
    fix = Fix.of(f"list `{symbol}` under `global:` in {where}")
    # To list it under `global:` as well would leave the script saying both.
    by_name = re.compile(rf"\blocal\s*:(?:(?!global\s*:)[^}}])*?(?<![\w*?.]){re.escape(symbol)}\s*;")
    if any(by_name.search(each.text) for each in scripts):
        return Diagnosis(
            f"{where} lists it as local", Fix.of(f"move `{symbol};` from `local:` to `global:` in {where}")
        )
    # With several versions, which of them a name joins is a promise that only its author can make.
    if len(scripts) == 1 and len(found := list(re.finditer(r"\blocal\s*:", scripts[0].text))) == 1:
        text = scripts[0].text
        if len(re.findall(r"\bglobal\s*:", text)) == 1:
            place = Place(scripts[0].path, text.count("\n", 0, found[0].start()) + 1)
            fix = Fix.of(edit_script(symtab, Action.INSERT_BEFORE, place, found[0][0], f"{symbol};"))
    return Diagnosis(f"{where} makes it local", fix)
