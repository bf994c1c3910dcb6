"""The options of a Mach-O link that bear on which atoms stay."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from keepmark.link.arguments import Argument, last_value, values_of
from keepmark.objects.contents import open_contents

MERGING = ("objc_category_merging", "no_objc_category_merging")
LIBRARY_KINDS = ("dylib", "bundle", "r", "dylinker")


class Options(NamedTuple):
    gc_sections: bool  # -dead_strip
    entry: str | None
    init: list[str]
    undefined: list[str]
    aliases: list[tuple[str, ...]]  # the symbol, and its further name
    exports_externals: bool
    exported: list[str] | None  # patterns, if the exports are listed
    unexported: list[str]
    merges_categories: bool | None  # None leaves it to the linker
    symbol_prefix: str = "_"


def read_options(arguments: Sequence[Argument], has_trailing_comments: bool) -> Options:
    comment = re.compile("#.*" if has_trailing_comments else r"^\s*#.*")

    def patterns(option: str) -> list[str]:
        listed = (line for path in values_of(arguments, f"{option}s_list") for line in read_lines(path))
        return [
            *values_of(arguments, option),
            *filter(None, (comment.sub("", line).strip() for line in listed)),
        ]

    is_library = bool(values_of(arguments, *LIBRARY_KINDS))
    is_listed = values_of(arguments, "exported_symbol", "exported_symbols_list", "no_exported_symbols")
    usual_entry = "start" if values_of(arguments, "static", "preload") else "_main"
    merging = [name == MERGING[0] for name, _, _ in arguments if name in MERGING]
    return Options(
        gc_sections=bool(values_of(arguments, "dead_strip")),
        entry=None if is_library else last_value(arguments, "e", default=usual_entry),
        init=values_of(arguments, "init"),
        undefined=values_of(arguments, "u"),
        aliases=[words[1:] for name, _, words in arguments if name == "alias" and len(words) == 3],
        exports_externals=is_library or bool(values_of(arguments, "export_dynamic")),
        exported=patterns("exported_symbol") if is_listed else None,
        unexported=patterns("unexported_symbol"),
        merges_categories=merging[-1] if merging else None,
    )


def read_lines(path: str) -> list[str]:
    return os.fsdecode(bytes(open_contents(path).data)).splitlines()
