"""A call reaches the real function although `--wrap` names it.

GNU ld, gold and mold redirect only references that an object leaves undefined, so they miss a call from the
defining file, and one that LTO has bound. No linker sees a call that was inlined. A test then runs the real
function and not its mock. It is an error if the program reaches the caller other than through a wrapped
function. Calls within the toolchain's libraries are not reported, nor those that the compiler replaced by
their result.

Bad:

    gcc -O2 -flto -c sensor.c

Good:

    gcc -O2 -flto -fno-lto -c sensor.c
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.demangle import earlier_names
from keepmark.explain.edits import compile_with
from keepmark.graph.kinds import Edge
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.objects.traits import Trait
from keepmark.policy.model import Policy
from keepmark.query.items import Atom, LinkedImage, Reference, Symbol
from keepmark.query.reach import running

CODE = Code("wrap-bypassed", Severity.ERROR, __doc__)


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    wrapped = list(filter(None, map(image.winner, image.wrapped)))
    calls = [(real, call) for real in wrapped if real.object.is_own for call in _direct_calls(real)]
    if not calls:
        return
    is_live, is_run = running(image), running(image, avoiding=[each.atom for each in wrapped])
    for real, call in calls:
        if is_live(call.source):
            yield _finding(real, call).error_if(is_run(call.source))


def _direct_calls(real: Symbol) -> list[Reference]:
    """One for each caller, other than the wrapper and those that ask for `__real_NAME`."""
    image, name = real.image, real.c_name
    if not (wrapper := image.winner(f"__wrap_{name}")):
        return []
    clones = image.containing(f"{name}.", at_start=True)
    atoms = {real.atom} | {
        each.atom for each in clones if each.object == real.object and name in earlier_names(each.c_name)
    }
    meant, found = image.users_of(f"__real_{name}"), list[Reference]()
    for atom in sorted(atoms, key=lambda each: each.node):
        callers = image.neighbours(atom.node, Edge.REFERENCE, is_reversed=True)
        found += (Reference(each, atom) for each in callers if each not in meant)
        by_compiler = (Atom(image, caller) for node, caller in _inlined(image) if node == atom.node)
        found += (Reference(each, atom, is_inlined=True) for each in (*atom.inlined_into, *by_compiler))
    by_caller = {each.source: each for each in reversed(found)}
    return [
        each for caller, each in by_caller.items() if caller not in (*atoms, wrapper.atom) and _calls(caller)
    ]


def _inlined(image: LinkedImage) -> list[tuple[int, int]]:
    return list(image.targets.inlined) if image.targets else []


def _calls(atom: Atom) -> bool:
    """Unnamed tables of unwinding or tracing data name every function, and call none."""
    return bool(atom.symbols) or atom.section.has(Trait.CODE)


def _finding(real: Symbol, call: Reference) -> Finding:
    caller, home, wrapper = call.source, real.place[0], f"__wrap_{real.c_name}"
    is_lto = caller.section.is_optimised
    if is_lto and caller.object != real.object:
        how = f"LTO {'inlined' if call.is_inlined else 'bound'} the call before the linker could redirect it"
        files = {each.object: each for each in (real, real.image.winner(wrapper)) if each}
        fix = Fix.of(*(compile_with(real.image.symtab, each.sym, "-fno-lto") for each in files.values()))
    else:
        how = f"both are in {home}, so the reference is not undefined"
        how = f"the compiler inlined it within {home}" if call.is_inlined else how
        fix = Fix.of(f"move `{real.name}` to a file of its own", *["compile that with `-fno-lto`"] * is_lto)
    file, line = call.sites[0][:2] if call.sites else caller.place
    message = f"`{caller.name}` reaches the real `{real.name}`, and not `{wrapper}`: {how}"
    return CODE.finding(real.name, (file or caller.object.label, line), message, fix)
