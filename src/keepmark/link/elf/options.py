"""The linker options that bear on which sections stay."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keepmark.link.arguments import Argument

CPP_LISTS = {"dynamic-list-cpp-new": ("_Zn[wa]*", "_Zd[la]*"), "dynamic-list-cpp-typeinfo": ("_ZT[SI]*",)}


class Options(NamedTuple):
    gc_sections: bool
    shared: bool
    export_dynamic: bool
    keep_exported: bool
    discards_orphans: bool
    start_stop_gc: bool | None  # None leaves it to the linker
    entry: str | None
    init: str
    fini: str
    undefined: list[str]
    undefined_globs: list[str]
    exported_globs: list[str]
    excluded_libraries: list[str]
    wrapped: list[str]
    cpp_lists: Sequence[str] = ()  # the patterns that --dynamic-list-cpp-* stand for
    # Not given, but seen in the files:
    is_dynamic: bool = False
    machine: int = 0
    gnu_abi_files: tuple[int, ...] = ()  # those with a retained section, and an OS ABI that defines the flag


def read_options(arguments: Iterable[Argument]) -> Options:
    values: defaultdict[str, list[str]] = defaultdict(list)
    switches: dict[str, bool] = {}
    for name, value, _ in arguments:
        values[name].append(value)
        switch = re.sub("^no(?=start)", "no-", value) if name == "z" else name
        switches[switch.removeprefix("no-")] = not switch.startswith("no-")

    def last(name: str, default: str = "") -> str:
        return values[name][-1] if values[name] else default

    return Options(
        gc_sections=switches.get("gc-sections", False),
        shared=switches.get("shared", False),
        export_dynamic=switches.get("export-dynamic", False),
        keep_exported=switches.get("gc-keep-exported", False),
        discards_orphans=last("orphan-handling") == "discard",
        start_stop_gc=switches.get("start-stop-gc"),
        entry=last("entry") or None,
        init=last("init", "_init"),
        fini=last("fini", "_fini"),
        undefined=values["undefined"] + values["require-defined"],
        undefined_globs=values["undefined-glob"],
        exported_globs=values["export-dynamic-symbol"],
        excluded_libraries=[name for value in values["exclude-libs"] for name in re.split("[,:]", value)],
        wrapped=values["wrap"],
        cpp_lists=[pattern for name, patterns in CPP_LISTS.items() if values[name] for pattern in patterns],
    )
