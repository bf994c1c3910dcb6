"""Why a definition is not in an image's dynamic symbol table, and what would put it there."""

import os
from collections.abc import Iterator

from keepmark.explain.conventions import conventions_of
from keepmark.link.elf.exports import is_excluded
from keepmark.link.elf.rules import rules_of
from keepmark.link.facts import NameTrait
from keepmark.link.script.sources import Role
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fixes import Account
from keepmark.query.catalogue import Catalogue, Subject, shown_path

VISIBLE = 'mark it `__attribute__((visibility("default")))`'


def why_not_exported(catalogue: Catalogue, subject: Subject, is_one_of_many: bool) -> Account:
    """Every obstacle, since the fix must remove them all."""
    record, symbol = catalogue.record, catalogue.record.symbol(subject.row)
    found = []
    if not catalogue.is_external(subject):
        found.append(Account("it is `static`", "give it external linkage"))
    # LTO hides whatever the link does not export, so there its visibility is known only by elimination.
    elif catalogue.name_has(symbol, NameTrait.HIDDEN) and not catalogue.name_has(
        symbol, NameTrait.INTERNALIZED
    ):
        found.append(Account("it has hidden visibility, from `-fvisibility=hidden` or an attribute", VISIBLE))
    if record.format_facts.has_version_scripts and record.evidence is not EvidenceKind.IMAGE:
        found += _by_elf_options(catalogue, subject, None if is_one_of_many else symbol)
    if not found:
        found.append(
            Account("its visibility, or the link's list of exports, hides it", VISIBLE + ", and list it")
        )
    reasons, fixes = zip(*found, strict=True)
    return Account(", and ".join(reasons), ", and ".join(fixes)).as_sentences()


def _by_elf_options(catalogue: Catalogue, subject: Subject, named: str | None) -> Iterator[Account]:
    """`named` is the symbol for a fix to name, or None for a fix that suits many."""
    record, rules = catalogue.record, rules_of(catalogue.record.linker)
    symbol = record.symbol(subject.row)
    options, file = record.options, record.files[subject.file]
    if not options["is_dynamic"]:
        yield Account("the image is static, with no dynamic symbol table", "link it without `-static`")
    if is_excluded(file, options["excluded_libraries"]):
        archive = os.path.basename(file.path)
        yield Account(
            f"`--exclude-libs` hides all that comes from {archive}",
            f"give `--exclude-libs` only the archives to hide, and not {archive}",
        )
    if catalogue.script.versions.is_global(symbol, rules.demangler, rules.first_version_wins) is False:
        yield _by_version_script(catalogue, f"`{named}`" if named else "each")
    if not (options["shared"] or options["export_dynamic"]):
        option = conventions_of(catalogue).linker_option(f"--export-dynamic-symbol={symbol}")
        fix = f"link with {option} or `-rdynamic`" if named else "link with `-rdynamic`"
        yield Account("a program exports only what its link asks for", fix)


def _by_version_script(catalogue: Catalogue, what: str) -> Account:
    record = catalogue.record
    if any(file.is_rustcs for file in record.files):
        return Account(
            "rustc's version script exports only what Rust defines",
            "give it another name, and call that from a `#[no_mangle]` Rust function of this name",
        )
    paths = [shown_path(each.path, record.directory) for each in record.scripts if each.role == Role.VERSION]
    where = f"the version script {' or '.join(paths)}" if paths else "the script's VERSION command"
    return Account(f"{where} makes it local", f"list {what} under `global:` there")
