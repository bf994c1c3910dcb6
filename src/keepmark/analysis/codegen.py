"""clang options that steer code generation but leave no trace in IR, so that an LTO link must repeat them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from keepmark.link.arguments import Argument
from keepmark.model.findings import Finding
from keepmark.model.units import Unit

CODE = "option-not-carried"


class Uncarried(NamedTuple):
    option: str  # a pattern
    backend: str  # LLVM's own name for it
    is_forwarded: bool  # an ELF link's driver hands it to the linker, if it is repeated there


UNCARRIED = (
    Uncarried("-femulated-tls", "emulated-tls", True),
    Uncarried("-fsplit-machine-functions", "split-machine-functions", True),
    Uncarried("-mbranches-within-32B-boundaries", "x86-branches-within-32B-boundaries", True),
    Uncarried("-gdwarf-aranges", "generate-arange-section", True),
    Uncarried("-gsplit-dwarf(=split)?", "dwo_dir", True),
    Uncarried("-fveclib=(?!none).*", "vector-library", True),
    Uncarried("-mtls-dialect=(gnu2|desc)", "enable-tlsdesc", True),
    Uncarried("-fstack-size-section", "stack-size-section", False),
    Uncarried("-fbasic-block-address-map", "basic-block-address-map", False),
    Uncarried("-fbasic-block-sections=all", "basic-block-sections=all", False),
    Uncarried("-fno-zero-initialized-in-bss", "nozero-initialized-in-bss", False),
    Uncarried("-fno-unique-section-names", "unique-section-names=false", False),
    Uncarried("-fdebug-types-section", "generate-type-units", False),
)
MLLVM = "-mllvm "
TARGET_OPTION = re.compile(r"-m(?!llvm|odule).*|--target=.*|[-/]arch:.*")
CODE_OPTION = re.compile(r"-f(?!.*(prefix-map|diagnostics|random-seed|message-length)).*|-g.*")


def target_options(command: Sequence[str]) -> list[str]:
    """The options of a compile that choose its CPU, features and ABI."""
    words = (f"--target={word}" if before == "-target" else word for before, word in pairwise(command))
    return list(dict.fromkeys(filter(TARGET_OPTION.fullmatch, words)))


def code_options(command: Sequence[str]) -> list[str]:
    return [*target_options(command), *filter(CODE_OPTION.fullmatch, command)]


def uncarried_options(arguments: Sequence[str]) -> tuple[str, ...]:
    """Those of one compile, if it is for LTO."""
    if not any(word.startswith("-flto") for word in arguments):
        return ()
    direct = [MLLVM + value for word, value in pairwise(arguments) if word == "-mllvm"]
    return (*filter(_known, arguments), *direct)


def unrepeated(
    units: Sequence[Unit], linker_arguments: Sequence[Argument], llvm_option: str
) -> Iterator[Finding]:
    """`units` are those that the link took as bitcode."""
    sources: dict[str, list[str]] = {}
    for unit in units:
        for option in unit.uncarried_options:
            sources.setdefault(option, []).append(unit.source)
    for option, files in sources.items():
        known = _known(option) or Uncarried(option, option.removeprefix(MLLVM).lstrip("-"), False)
        if any(known.backend in word for argument in linker_arguments for word in argument.words):
            continue
        flag = option if known.is_forwarded else llvm_option.format(known.backend)
        others = f" and {len(files) - 1} more" if files[1:] else ""
        message = f"`{option}` was given for {files[0]}{others}; IR does not carry it, and the link lacks it"
        yield Finding(CODE, "note", option, files[0], None, message, f"Link with `{flag}`.")


def _known(option: str) -> Uncarried | None:
    return next((each for each in UNCARRIED if re.fullmatch(each.option, option)), None)
