"""What a link's code was compiled for, and where that did not survive. Needs no numpy."""

from typing import NamedTuple


class Leak(NamedTuple):
    """Code of a file with more CPU features, which the linker gave to the caller's file as well."""

    node: int
    caller: int  # a node
    features: list[str]  # those that the caller's file lacks
    instruction: str | None  # one that needs them; None where the machine's code is not decoded


class AttributeChange(NamedTuple):
    """An attribute in which LTO's output differs from what these files would be without LTO."""

    files: list[int]
    attribute: str  # ABI, CPU or FPU
    compiled: str
    linked: str
    missing: list[str]  # the files' target options that the link lacks
    is_label: bool  # only the output's header differs, and not its code


class Targets(NamedTuple):
    usual: list[str]  # the target options of most files
    unusual: list[tuple[list[int], list[str]]]  # files, and their options
    leaks: list[Leak]
    changes: list[AttributeChange]
    inlined: list[tuple[int, int]]  # nodes: a wrapped function, and one that its compile inlined it into

    def options_of(self, file: int) -> list[str]:
        """Of a file whose compile was watched."""
        return next((options for files, options in self.unusual if file in files), self.usual)
