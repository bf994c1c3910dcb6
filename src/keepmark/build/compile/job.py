"""One source of a command, and private runs of the user's compiler on it that leave no trace."""

import os
import subprocess
from collections.abc import Sequence
from functools import cached_property

from keepmark.build.command import STANDARD_INPUT, Command, Source
from keepmark.build.options import Role, without_dependencies
from keepmark.build.process import user_environment
from keepmark.build.scratch import Scratch
from keepmark.errors import KeepmarkError
from keepmark.source.sites import Site, find_sites
from keepmark.source.text import Preprocessed

# These make a compiler write files or change how it words its messages.
SIDE_EFFECT_VARIABLES = (
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "GCC_COMPARE_DEBUG", "LANGUAGE"),
    *("CC_PRINT_OPTIONS", "CC_PRINT_HEADERS", "CC_LOG_DIAGNOSTICS", "CC_PRINT_PROC_STAT"),
)
PREPROCESSED = {
    "c": Source("unit.i", "cpp-output"),
    "c++": Source("unit.ii", "c++-cpp-output"),
    "objective-c": Source("unit.mi", "objective-c-cpp-output"),
    "objective-c++": Source("unit.mii", "objective-c++-cpp-output"),
}
CL_LANGUAGE_OPTIONS = {"c": "/Tc", "c++": "/Tp"}
NAMED_ALONE = (".i", ".ii", ".mi", ".mii", ".bc")
FORCED_INCLUDES = ("-include", "--include", "-imacros", "/FI", "-FI")


class Job:
    def __init__(
        self, command: Command, source: Source, scratch: Scratch, stdin: bytes | None, system_headers: bool
    ) -> None:
        self.command = command
        self.source = source
        self.scratch = scratch
        self.stdin = stdin if source.path in STANDARD_INPUT else None
        self._system_headers = system_headers

    @property
    def language(self) -> str:
        """The source's language, whether or not it is preprocessed."""
        return self.source.language.removesuffix("cpp-output").rstrip("-") or "c"

    @property
    def is_readable(self) -> bool:
        """Whether it can be read again: a pipe cannot."""
        return self.stdin is not None or os.path.isfile(self.source.path) or self.source.path == os.devnull

    @cached_property
    def text(self) -> Preprocessed:
        if not self.source.language.endswith("cpp-output"):
            only_preprocess = ["/E"] if self.command.is_cl else ["-E"]
            # With -g3, GCC would print the definition of every macro too.
            output = self.run([*only_preprocess, *self.native("-g0")]).stdout
        elif self.stdin is None:
            with open(self.source.path, "rb") as stream:
                output = stream.read()
        else:
            output = self.stdin
        if not output.startswith(b"# "):
            output = b'# 1 "%s"\n%s' % (os.fsencode(self.source.path), output)
        return Preprocessed(output, self._system_headers)

    @cached_property
    def sites(self) -> list[Site]:
        return find_sites(self.text) if self.source.can_hold_marks else []

    def native(self, *options: str) -> list[str]:
        """Options in GCC's dialect, as this driver takes them."""
        return [f"/clang:{option}" if self.command.is_cl else option for option in options]

    def object_options(self, path: str) -> list[str]:
        return ["/c", f"/Fo{path}"] if self.command.is_cl else ["-c", "-o", path]

    def input_words(self, source: Source) -> list[str]:
        # `zig cc` has no -x for these. The name will do, except that a C++ driver takes `.i` for C++.
        is_named = source.language.endswith(("cpp-output", "ir")) and source.path.endswith(NAMED_ALONE)
        if (
            is_named
            and not self.command.is_cl
            and not (source.language == "cpp-output" and self.command.driver[-1].count("++"))
        ):
            return [source.path]
        if not self.command.is_cl:
            return ["-x", source.language, source.path]
        option = CL_LANGUAGE_OPTIONS.get(source.language)
        return [option, source.path] if option else ["--", source.path]

    def stand_in(self, text: bytes) -> Source:
        """Preprocessed text as a file that can be compiled in the source's place."""
        name, language = PREPROCESSED[self.language]
        return Source(self.scratch.write(name, text), self.language if self.command.is_cl else language)

    def flags(self, source: Source | None = None) -> list[str]:
        """The user's options that decide what is compiled. Forced includes are for their source alone."""
        # Of a universal build, keepmark follows the last CPU.
        other_cpus = [option for option in self.command.options if option.words[0] == "-arch"][:-1]
        return [
            without_dependencies(word)
            for option in self.command.options
            if option.role is Role.FLAG
            and all(option is not other for other in other_cpus)
            and not (source and option.words[0].startswith(FORCED_INCLUDES))
            for word in option.words
        ]

    def compile(self, *options: str, source: Source | None = None, name: str = "unit.o") -> str:
        """Compile privately, and give the object's path."""
        path = self.scratch.path(name)
        self.run([*options, *self.object_options(path)], source)
        return path

    def run(self, options: Sequence[str], source: Source | None = None) -> subprocess.CompletedProcess[bytes]:
        """Run the compiler with the user's flags and these, on the source or on another in its place."""
        arguments = [*self.flags(source), "-w", *options, *self.input_words(source or self.source)]
        environment = user_environment() | {"LC_ALL": "C", "CCACHE_DISABLE": "1"}
        done = subprocess.run(
            [*self.command.driver, *self.scratch.fitted(arguments, self.command.is_cl)],
            input=self.stdin or b"",
            capture_output=True,
            env={name: value for name, value in environment.items() if name not in SIDE_EFFECT_VARIABLES},
            check=False,
        )
        if done.returncode:
            lines = os.fsdecode(done.stderr).splitlines() or [f"exit status {done.returncode}"]
            cause = next((line for line in lines if "error" in line.lower()), lines[-1])
            raise KeepmarkError(
                f"{self.source.path}: a private run of {self.command.driver[0]} failed: {cause}"
            )
        return done
