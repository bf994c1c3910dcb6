"""Passes by name: the built-in ones, and users' own as `FILE.py:CLASS` or `PACKAGE.MODULE:CLASS`."""

import os
import re
import sys
import typing
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from keepmark.errors import KeepmarkError
from keepmark.ir.errors import IRError
from keepmark.ir.module import Module
from keepmark.ir.protocol import Pass, Report

PASSES = {
    "upgrade": "keepmark.ir.passes.upgrade:Upgrade",
    "retain": "keepmark.ir.passes.retain:Retain",
    "internalize": "keepmark.ir.passes.internalize:Internalize",
    "global-dce": "keepmark.ir.passes.global_dce:GlobalDCE",
    "strip-annotations": "keepmark.ir.passes.annotations:StripAnnotations",
    "annotations-to-attributes": "keepmark.ir.passes.annotations:AnnotationsToAttributes",
    "ext-to-range": "keepmark.ir.passes.ext_to_range:ExtToRange",
    "arc": "keepmark.ir.arc.optimise:Optimise",
    "arc-contract": "keepmark.ir.arc.contract:Contract",
    "arc-lower": "keepmark.ir.arc.lower:Lower",
}

_ITEM = re.compile(r"\s*([^,<>]+?)\s*(?:<([^<>]*)>\s*)?(?:,|\Z)")


def parse_passes(text: str, defaults: Mapping[str, object] | None = None) -> list[Pass]:
    """The passes in a list such as `upgrade,internalize<exports=main;exports=api_*>,mine.py:Mine`.

    `defaults` gives options to each pass that has a field of that name.
    """
    passes, position = [], 0
    while position < len(text.rstrip()):
        item = _ITEM.match(text, position)
        if not item:
            raise IRError(f"expected the name of a pass at {text[position:]!r}")
        passes.append(_create(item[1], item[2] or "", defaults or {}))
        position = item.end()
    return passes


def _create(name: str, options: str, defaults: Mapping[str, object]) -> Pass:
    if name not in PASSES and ":" not in name:
        raise IRError(f"unknown pass {name!r}: choose from {', '.join(PASSES)}, or give FILE.py:CLASS")
    source, _, class_name = PASSES.get(name, name).rpartition(":")
    try:
        factory = getattr(_import(source), class_name)
        instance: Pass = factory(**_options(name, factory, options, defaults))
    except KeepmarkError:
        raise
    except Exception as error:  # a user's code can raise anything
        raise IRError(f"cannot load the pass {name}: {type(error).__name__}: {error}") from error
    if not callable(getattr(instance, "apply", None)):
        raise IRError(f"{name} is not a pass: it has no method apply(module, report)")
    return instance if name in PASSES else _UsersPass(getattr(instance, "name", class_name), instance)


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return import_module(source)
    name = "keepmark_pass_" + re.sub(r"\W", "_", source)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = os.path.abspath(source)
    # An import would write bytecode beside the user's file.
    with open(source, "rb") as stream:
        exec(compile(stream.read(), source, "exec", dont_inherit=True), module.__dict__)
    return module


def _options(name: str, factory: Any, text: str, defaults: Mapping[str, object]) -> dict[str, object]:
    import dataclasses

    fields = dataclasses.fields(factory) if dataclasses.is_dataclass(factory) else ()
    hints = typing.get_type_hints(factory) if fields else {}
    types = {field.name: hints[field.name] for field in fields if field.init}
    options: dict[str, Any] = {key: value for key, value in defaults.items() if key in types}
    for option in filter(None, map(str.strip, text.split(";"))):
        spelling, equals, value = option.partition("=")
        key = spelling.replace("-", "_")
        if key not in types:
            known = ", ".join(types).replace("_", "-") or "none"
            raise IRError(f"the pass {name} has no option {spelling!r}; its options: {known}")
        if types[key] is bool:
            if equals and value not in ("true", "false"):
                raise IRError(f"the option {spelling} of {name} is true or false, not {value!r}")
            options[key] = value != "false"
        elif typing.get_origin(types[key]) is tuple:
            options[key] = (*options.get(key, ()), value)
        else:
            options[key] = types[key](value) if types[key] in (int, float) else value
    return options


class _UsersPass(typing.NamedTuple):
    """Turns a fault in a user's pass into a message that says where it is."""

    name: str
    inner: Pass

    def apply(self, module: Module, report: Report) -> None:
        try:
            self.inner.apply(module, report)
        except KeepmarkError:
            raise
        except Exception as error:
            import traceback

            frames = traceback.extract_tb(error.__traceback__)[1:]
            own = [frame for frame in frames if frame.filename == frames[0].filename]
            where = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
            raise IRError(f"{where}the pass {self.name} failed: {type(error).__name__}: {error}") from error
