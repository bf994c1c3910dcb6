"""What users may rely on for ever. public.txt may gain lines and optional parameters, and never lose any."""

import argparse
import inspect
import re
from pathlib import Path

from keepmark import ir
from keepmark.cli import ir as commands
from keepmark.ir import body

HERE = Path(__file__).parent
MODULE = """
@a = alias void (), ptr @f
@v = global i8 0
define void @f(ptr %p) {
e:
  br label %l
l:
  %x = phi i8 [ 0, %e ]
  call void @f(ptr %p) [ "b"() ]
  ret void
}
!llvm.module.flags = !{!0}
!0 = !{i32 1, !"k", i32 4}
"""
MADE_BY_USERS = {"Annotation", "Attribute", "AttributeSet", "Bundle", "Flag", "FlowGraph", "Module", "Node"}
MADE_BY_USERS |= {"Builder", "Operand", "Problem", "Remark", "Verbatim"}


def signature(function):
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(inspect.Signature([each for each in parameters if each.name != "self"]))


def set_on_instances():
    """Attributes that only show on an object, by its class."""
    module = ir.parse(MODULE)
    function = module.functions["f"]
    objects = [
        module,
        function.body,
        body.FlowGraph(function.body),
        *function.parameters,
        *function.call_sites,
    ]
    objects += [module.annotations, module.flags, module.metadata, function.metadata]
    objects += [ir.ParseError("", 1, 1, ""), ir.LinkError([])]
    return {type(each): vars(each) for each in objects}


def members(cls):
    """Its own. Those of a public base are listed there, and Python's are not ours to list."""
    exported = [*(getattr(ir, name) for name in ir.__all__), *vars(body).values()]
    bases = [
        each for each in cls.__mro__[1:] if each in exported or not each.__module__.startswith("keepmark")
    ]
    names = {
        *dir(cls),
        *vars(cls),
        *getattr(cls, "__dataclass_fields__", ()),
        *set_on_instances().get(cls, ()),
    }
    for name in sorted(names):
        if name.startswith("_") or any(hasattr(base, name) for base in bases):
            continue
        member = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(member) or isinstance(member, staticmethod):
            yield name + signature(getattr(cls, name))
        else:
            yield name + " (assignable)" * bool(getattr(member, "fset", None))


def python_api():
    for prefix, package in [("ir", ir), ("body", body)]:
        for name in package.__all__:
            value = getattr(package, name)
            is_called = inspect.isfunction(value) or name in MADE_BY_USERS
            yield f"{prefix}.{name}{signature(value) if is_called else ''}"
            if inspect.isclass(value):
                yield from (f"{prefix}.{name}.{member}" for member in members(value))


def options():
    parser = argparse.ArgumentParser()
    commands.add_arguments(parser)
    for name, command in parser._actions[-1].choices.items():
        yield from (f"ir {name} {flag}" for action in command._actions[1:] for flag in action.option_strings)


def test_names_signatures_and_options_are_those_that_were_released():
    assert [*python_api(), *options()] == (HERE / "public.txt").read_text().splitlines()


def test_the_manual_mentions_all_of_them():
    pages = ["ir.md", "ir-bodies.md", "ir-calls.md", "ir-linking.md", "annotations.md"]
    manual = "".join((HERE.parents[1] / "docs" / page).read_text() for page in pages)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    words = {re.split(r"[ .]", re.sub(r" ?\(.*", "", line))[-1] for line in [*python_api(), *options()]}
    assert sorted(words - set(re.findall(r"-*\w[-\w]*", code))) == []


def test_json_has_the_fields_that_were_released(project):
    def fields(command):
        document = project.json(f"ir {command}")
        lists = {key: value for key, value in document.items() if isinstance(value, list)}
        rows = {
            key: " ".join(value[0]) for key, value in lists.items() if value and isinstance(value[0], dict)
        }
        return dict.fromkeys(document, "") | rows

    project.write({"a.ll": MODULE, "b.ll": 'target triple = "b"\n', "c.ll": 'target triple = "c"\n'})
    project.run("keepmark ir attrs a.ll --add cold -o a.ll")
    project.run("keepmark ir annotations a.ll --add f hot -o a.ll")
    assert fields("attrs a.ll") == {
        "version": "",
        "attributes": "name place attributes",
        "groups": "number attributes",
    }
    assert (
        fields("annotations a.ll")["annotations"] == "value text file line arguments kind local source_name"
    )
    assert fields("flags a.ll") == {"version": "", "flags": "key behaviour value", "named_metadata": ""}
    assert fields("link a.ll b.ll c.ll --export f --why f") == {
        "version": "",
        "problems": "severity code subject message values option",
        "remarks": "pass subject message",
        "definitions": "name symbol fate cause chain",
    }
