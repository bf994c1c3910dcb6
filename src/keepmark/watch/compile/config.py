"""clang's configuration files, whose options a private run must sort as it does the command line's."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache

from keepmark.errors import KeepmarkError
from keepmark.watch import response
from keepmark.watch.command import Command
from keepmark.watch.options import Option, Role, read_options
from keepmark.watch.tools import find_program

# Where distributions have clang look, besides its own folder.
USUAL_FOLDERS = ("/etc/clang", "~/.config/clang")
MOST_NESTED = 32


def with_configured(command: Command, environment: Callable[[], dict[str, str]]) -> list[Option]:
    """The command's options, with those of its configuration files in the place of the files."""
    options = list(command.options)
    is_asked_for = any(option.words[0].startswith("--config") for option in options)
    if not (is_asked_for or _may_have_defaults(command.driver[0], os.environ.get("PATH"))):
        return options
    import subprocess

    # Which files clang reads depends on its name, the target and how it was built, so it is asked.
    words = command.words(Role.FLAG)
    asked = subprocess.run(
        [*command.driver, "-###", *words], input=b"", capture_output=True, env=environment()
    )
    files = re.findall(r"(?m)^Configuration file: ([^\r\n]*)", os.fsdecode(asked.stderr))
    configured = list(read_options([word for file in files for word in _words(file, 0)], command.is_cl))
    if all(option.role in (Role.FLAG, Role.LINK) for option in configured) and not any(
        map(_names_file, options)
    ):
        return options
    if len(files) > sum(map(_names_file, options)):
        configured.insert(0, Option(Role.FLAG, ("--no-default-config",)))
    return [*configured, *(option for option in options if not _names_file(option))]


def _names_file(option: Option) -> bool:
    return option.words[0].partition("=")[0] == "--config"


@cache
def _may_have_defaults(program: str, search_path: str | None) -> bool:
    if "clang" not in os.path.basename(program):
        return False
    own = os.path.dirname(os.path.realpath(find_program(program)))
    folders = filter(os.path.isdir, (own, *map(os.path.expanduser, USUAL_FOLDERS)))
    return any(name.endswith(".cfg") for folder in folders for name in os.listdir(folder))


def _words(path: str, depth: int) -> Iterator[str]:
    """The syntax is in clang's manual, under "Configuration files"."""
    if depth > MOST_NESTED:
        raise KeepmarkError(f"{path}: configuration files are nested more than {MOST_NESTED} deep")
    folder = os.path.dirname(os.path.abspath(path))
    text = re.sub(r"(?m)^[ \t]*#.*|\\\r?\n", "", response.read(path))
    for word in response.split(text):
        word = word.replace("<CFGDIR>", folder)
        if word.startswith(("@", "--config=")):
            yield from _words(
                os.path.join(folder, word.removeprefix("--config=").removeprefix("@")), depth + 1
            )
        elif not word.startswith("$"):  # those are for the link alone
            yield word
