"""For an undefined symbol that no object has: what the project's sources have of it."""

import os
import re

from keepmark import demangle
from keepmark.explain.namesakes import project_texts
from keepmark.model.fixes import Diagnosis, Fix
from keepmark.names import is_c_family
from keepmark.query.declarations import outside_braces
from keepmark.query.sources import code_of, text_of
from keepmark.query.symtab import Symtab, shown_path


def in_the_sources(symtab: Symtab, symbol: str) -> Diagnosis | None:
    *scopes, last = demangle.scopes(symtab.without_prefix(symbol))
    owner = re.escape(scopes[-1]) if scopes else ""
    if not last.isidentifier():
        return None
    for path in (each for each in project_texts(symtab) if last in text_of(each)):
        code, shown = code_of(path), shown_path(path, symtab.record.directory)
        if not demangle.parameters(symtab.without_prefix(symbol)):
            member = (
                rf"\b(?:class|struct)\s+{owner}\b[^;]*?\{{[\s\S]*?\bstatic\b[^;(){{}}]*\b{last}\s*[\[=;{{]"
            )
            if scopes and re.search(member, code) and not _is_defined_outside(symtab, owner, last):
                fix = Fix.of(f"define `{'::'.join([*scopes, last])}` in one source file, outside the class")
                reason = f"it is a static data member, which its class in {shown} only declares"
                return Diagnosis(reason, fix.or_else("make it `inline`, which needs C++17"))
        elif is_c_family(path):
            inline = rf"\binline\b[^;{{}}()]*\b{owner}(?:::)?\b{last}\s*\([^;{{]*\{{"
            found = re.search(inline, outside_braces(code))
            if found and "static" not in code[: found.end()].rpartition(";")[2].rpartition("}")[2].split():
                reason = f"{shown} defines a function of that name `inline`, which serves only that file"
                return Diagnosis(
                    reason, Fix.of("remove `inline`").or_else("move the definition to the header")
                )
    return None if scopes else _mangled_by_rust(symtab, last)


def _mangled_by_rust(symtab: Symtab, name: str) -> Diagnosis | None:
    """rustc may not even emit it. The `.d` file beside a static library lists that library's sources."""
    record = symtab.record
    archives = {each.path for each in record.files if each.is_rustcs and each.path.endswith(".a")}
    listings = (os.path.join(record.directory, each.removesuffix(".a") + ".d") for each in sorted(archives))
    listed = [path for each in listings for path in re.findall(r"\S+\.rs\b", text_of(each))]
    for path in (each for each in [*project_texts(symtab), *listed] if each.endswith(".rs")):
        text = text_of(shown := shown_path(path, record.directory))
        if found := re.search(rf'\bextern\s*(?:"C"\s*)?fn\s+{name}\s*\([^;{{]*\{{', text):
            attributes = re.split(r"[;{}]", text[: found.start()])[-1]
            if not re.search("no_mangle|export_name", attributes):
                fix = Fix.of("add `#[no_mangle]` to it").or_else("`#[unsafe(no_mangle)]` since edition 2024")
                return Diagnosis(f"{shown} has a function of that name, whose symbol Rust mangles", fix)
    return None


def _is_defined_outside(symtab: Symtab, owner: str, member: str) -> bool:
    definition = re.compile(rf"\w[\s*&]+(?:\w+::)*{owner}::{member}\s*[\[=;({{]")
    texts = (code for code in map(code_of, project_texts(symtab)) if member in code)
    return any(definition.search(outside_braces(code)) for code in texts)
