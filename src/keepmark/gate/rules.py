"""The rules in `checks/`, and the codes that they report."""

from importlib import import_module
from pkgutil import iter_modules

from keepmark import checks
from keepmark.checks.rule import Rule
from keepmark.explain import causes
from keepmark.policy import allow

_MODULES = (import_module(f"{checks.__name__}.{each.name}") for each in iter_modules(checks.__path__))
RULES: list[Rule] = [each.find for each in _MODULES if isinstance(getattr(each, "find", None), Rule)]
CODES = {code.name: code for code in (*(c for rule in RULES for c in rule.codes), allow.CODE, *causes.KEPT)}
