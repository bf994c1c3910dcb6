"""A weak default is in use, and not the handler or callback that was meant to replace it.

A handler takes effect only if it has exactly its vector's name, external C linkage, and an object that the
linker loads. Otherwise the program links, and the interrupt hangs in the default handler. keepmark reports a
function that nothing refers to and whose name is that of a weak default in use, or nearly. A name that may
belong to another chip's vector is a note. For a handler whose name is quite different, list the vector under
`handlers` in keepmark.toml.

Bad:

    void Systick_Handler(void) { ticks++; }

Good:

    void SysTick_Handler(void) { ticks++; }
"""

from collections import defaultdict
from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.edits import Language, language_of, make_external
from keepmark.explain.findings import diagnosis_of
from keepmark.explain.typos import renaming, replacing_default
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.names import Likeness, initial, is_unexpanded_avr_vector, likeness
from keepmark.objects.traits import Binding
from keepmark.policy.model import Policy
from keepmark.policy.patterns import Patterns
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.unloaded import Hook, unloaded_of
from keepmark.query.weak_defaults import weak_defaults_of

CODE = Code("default-handler", Severity.ERROR, __doc__)
MISSES = (Cause.MEMBER_NOT_LOADED, Cause.UNREFERENCED, Cause.LTO_DROPPED)


@rule(CODE, needs=Needs.SYMBOLS, keys=("handlers",))
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    handlers = _Handlers(image)
    missed = [*handlers.namesakes(), *handlers.near_misses()]
    yield from (finding for _, finding in missed)
    told = {default for default, finding in missed if finding.severity == Severity.ERROR}
    yield from handlers.listed(policy, told)
    yield from handlers.unknown_to_the_chip()


class _Handlers:
    """Each search gives its findings with the default that they are about."""

    def __init__(self, image: LinkedImage) -> None:
        self._image, self._weak, self._members = image, weak_defaults_of(image), unloaded_of(image)
        self._defaults = self._weak.by_name
        self._vectors = {name for name, each in self._defaults.items() if self._weak.is_vector(each)}

    def namesakes(self) -> Iterator[tuple[Symbol, Finding]]:
        for name, default in self._defaults.items():
            for function in self._weak.namesakes(default):
                if name in self._vectors and self._can_only_be_handler(function):
                    yield default, self._not_replacing(default, function)
                elif _is_lost_rival(default, function):
                    yield default, self._lost(default, function)
            if name in self._vectors:
                yield from (
                    (default, self._in_scope(default, each)) for each in self._weak.in_scopes(default)
                )
                yield from (
                    (default, self._too_weak(default, each)) for each in self._weak.weak_rivals(default)
                )

    def near_misses(self) -> Iterator[tuple[Symbol, Finding]]:
        in_use = defaultdict(list)
        for name, default in self._defaults.items():
            if name in self._vectors or (default.object.is_own and _is_called(default)):
                in_use[initial(name)].append(name)
        for function in self._weak.unused_functions() if in_use else ():
            name = function.name
            how, meant = max(
                ((likeness(each, name), each) for each in in_use[initial(name)]), default=(0, "")
            )
            # If it replaced some default, its name is right, whatever became of that default's callers.
            is_right = name in self._defaults or any(
                each.binding == Binding.WEAK for each in function.namesakes
            )
            if how and not is_right and (meant in self._vectors or how is Likeness.SURE):
                yield self._defaults[meant], self._misspelt(self._defaults[meant], function, how)

    def unknown_to_the_chip(self) -> Iterator[Finding]:
        for function in self._weak.unused_functions() if self._image.winner("__bad_interrupt") else ():
            if is_unexpanded_avr_vector(name := function.c_name):
                message = f"`{name}` is in no slot of the vector table: this chip has no vector of that name"
                fix = "Use a name from the chip's header in `ISR()`."
                yield CODE.finding(name, function.exact_place, message, fix).error_if(
                    function.object.is_loaded
                )

    def listed(self, policy: Policy, told: set[Symbol]) -> Iterator[Finding]:
        image, patterns, defaults = self._image, Patterns(policy.handlers), defaultdict(list)
        for name, default in self._defaults.items() if policy.handlers else ():
            for pattern in patterns.fitting(name):
                defaults[pattern].append(default)
        for pattern in policy.handlers:
            place = policy.place("handlers", pattern)
            winners = (each for each in image.matching(pattern) if each.has_won and each.is_external)
            found = dict.fromkeys([*winners, *defaults[pattern]])
            if not found and not image.winner(pattern):
                message = f"`handlers` lists `{pattern}`, and nothing in {image.title} has that name"
                fix = image.did_you_mean(pattern, "Define it, or correct the name.")
                yield CODE.finding(pattern, place, message, fix)
            for symbol in (each for each in found if each not in told):
                name = symbol.c_name
                if name in self._defaults and not _replaces_a_default(symbol):
                    fix = f"Give the handler the name `{name}`, with external linkage, and link its object."
                    yield CODE.finding(
                        name, place, f"`handlers` lists `{name}`, and {self._holds(symbol)}", fix
                    )
                elif symbol.loss in MISSES:
                    message = f"`handlers` lists `{name}`, and it is lost: {diagnosis_of(symbol).reason}"
                    yield CODE.finding(
                        name, place, message, "Put it in the vector table, and keep the table."
                    )

    def _can_only_be_handler(self, function: Symbol) -> bool:
        if function.object.is_loaded:
            return self._weak.is_unused(function)
        if function.c_name != function.name:  # With C++ linkage, a handler passes for one of the offers.
            external = (each for each in function.object.symbols if each.binding == Binding.GLOBAL)
            if all(each.name in self._defaults for each in external if each.is_function):
                return function.is_external
        return function.is_external and not self._members.of(function.object).may_serve_offers(Hook.HANDLER)

    def _misspelt(self, default: Symbol, function: Symbol, how: int) -> Finding:
        name, meant = function.name, default.c_name
        fix = renaming(self._image.symtab, function.sym, meant)
        if function.c_name != name:  # It has C++ linkage too.
            fix = replacing_default(self._image.symtab, function.sym, default.sym).then(fix)
        if meant in self._vectors:
            state, is_sure = f"the vector is `{meant}` and {self._holds(default)}", how is Likeness.SURE
        else:
            state = f"live code calls `{meant}`, which is the weak default of {default.whereabouts}"
            is_sure = name.lower() == meant.lower()
        doubt = f"Rename it `{meant}`, if it is meant to replace that."
        message = f"nothing refers to `{name}`, while {state}"
        return CODE.finding(name, function.exact_place, message, fix if is_sure else doubt).error_if(is_sure)

    def _not_replacing(self, default: Symbol, function: Symbol) -> Finding:
        symtab, name = self._image.symtab, default.c_name
        if not function.object.is_loaded:
            reason, fix = f"nothing loads {function.object.label}", diagnosis_of(function).fix
            reason += f", and its symbol is `{function.linker_name}`" * (function.c_name != name)
        elif not function.is_external:
            is_label = language_of(symtab, function.sym) is Language.ASSEMBLY
            reason = "its label is local" if is_label else "it is `static`"
            fix = Fix.of(make_external(symtab, function.sym))
            if function.c_name.startswith("_Z"):
                fix = fix.then(replacing_default(symtab, function.sym, default.sym))
        else:
            reason, fix = (
                f"its symbol is `{function.linker_name}`",
                replacing_default(symtab, function.sym, default.sym),
            )
        message = f"`{name}` is not the vector's handler, because {reason}: {self._holds(default)}"
        return CODE.finding(name, function.exact_place, message, fix)

    def _in_scope(self, default: Symbol, function: Symbol) -> Finding:
        """A symbol does not tell a namespace from a driver's class, whose method may be idle on purpose."""
        name = default.c_name
        message = (
            f"nothing refers to `{function.name}`, which is not the vector `{name}`: {self._holds(default)}"
        )
        fix = f'Define `extern "C" void {name}()` outside any namespace or class.'
        found = CODE.finding(name, function.exact_place, message, fix)
        return found.error_if(function.name == f"(anonymous namespace)::{name}")

    def _too_weak(self, default: Symbol, function: Symbol) -> Finding:
        name = default.c_name
        message = f"`{name}` is not the vector's handler, because it is weak and comes second"
        message += f": {self._holds(default)}"
        fix = "Remove `weak`, or link its object first."
        return CODE.finding(name, function.exact_place, message, fix).error_if(False)

    def _lost(self, default: Symbol, function: Symbol) -> Finding:
        """It goes under the cause of the loss.

        A library's member may replace a default only for its users.
        """
        reason, fix = diagnosis_of(function)
        message = f"`{function.name}` is lost: {reason}"
        is_sure = (
            _is_called(default) and not function.object.is_loaded and self._can_only_be_handler(function)
        )
        message += f"; live code calls the weak default of {default.whereabouts}" * is_sure
        found = CODE.finding(function.name, function.exact_place, message, fix).error_if(is_sure)
        return found._replace(code=str(function.loss))

    def _holds(self, default: Symbol) -> str:
        if default.c_name in self._weak.provided:
            return f"the script makes that `{self._weak.provided[default.c_name]}`"
        real = next((f" `{each.name}`" for each in default.atom.symbols if each.binding != Binding.WEAK), "")
        return f"its slot holds the weak default{real} of {default.whereabouts}"


def _is_called(default: Symbol) -> bool:
    return default.loss is Cause.INLINED or (default.loss is None and bool(default.atom.referrers()))


def _is_lost_rival(default: Symbol, function: Symbol) -> bool:
    """A marked one is reported as a lost mark."""
    is_global = function.binding == Binding.GLOBAL
    return (
        is_global
        and not function.marked
        and default.loss in (None, Cause.INLINED)
        and function.loss in MISSES
    )


def _replaces_a_default(function: Symbol) -> bool:
    """A weak function with a body of its own, which came before the weak alias, is a handler."""
    sharing = [len(each.atom.symbols) for each in function.namesakes if each.object.is_loaded]
    return len(function.atom.symbols) == 1 < max(sharing)
