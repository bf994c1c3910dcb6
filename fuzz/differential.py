"""Build random projects under keepmark, and hold each fate against the image's own symbol table.

An ELF image is also held against its copy with no record: see `copies.py`.

usage: python fuzz/differential.py [--format elf] [--seeds 1000] [--first 0] [--size 1] [--jobs N]
                                   [--keep FOLDER]
"""

import argparse
import json
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from importlib import import_module
from pathlib import Path

from copies import differences
from fixes import with_fix, with_options
from projects import Generator, Project

from keepmark.cli.main import main as keepmark_main
from other_formats import CoffGenerator, MachGenerator

# Imported once here, and not again in each forked command.
PRELOADED = (
    "watch.run",
    "analysis.elf",
    "watch.link.gnu",
    "watch.link.watch",
    "cli.check",
    "cli.why",
    "source.marks",
)
GENERATORS = {"elf": Generator, "macho": MachGenerator, "coff": CoffGenerator}
NOT_BUILT = "the toolchain refuses it"


def keepmark(*arguments: str) -> tuple[int, str, str]:
    """Run the real command line in a forked child. Returns its status, output and messages."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        child = multiprocessing.get_context("fork").Process(target=_child, args=(arguments, output, messages))
        child.start()
        child.join()
        output.seek(0)
        messages.seek(0)
        return child.exitcode, output.read(), messages.read()


def _child(arguments, output, messages) -> None:
    os.dup2(output.fileno(), 1)
    os.dup2(messages.fileno(), 2)
    sys.argv = ["keepmark", *arguments]
    sys.exit(keepmark_main())


def symbols_in(image: str) -> set[tuple[str, int]]:
    """Each definition's name with no suffix, and its size in words."""
    listing = subprocess.run(
        ["llvm-nm-22", "-S", "--defined-only", image], capture_output=True, text=True, check=True
    ).stdout
    pattern = r"^(\w+) (\w+) \w (?:_ZL\d+?)?(km_\d+)"
    return {
        (name, int(size, 16) // (len(address) // 2))
        for address, size, name in re.findall(pattern, listing, re.MULTILINE)
    }


def stamps_in(image: str, project: Project) -> set[tuple[str, int]]:
    """The same, of an image whose symbols have no sizes."""
    listing = subprocess.run(
        ["llvm-nm-22", "--defined-only", "-a", image], capture_output=True, text=True, check=True
    )
    found = re.findall(
        r"^(?!0+ )\w+ [^Aa?-] (\.weak\.|\?|_*(?:ZL\d+?)?)(km_\d+)", listing.stdout, re.MULTILINE
    )
    names = {name for _, name in found}
    data = Path(image).read_bytes()
    stamped = (
        each for each in project.definitions if (project.stamp + each.words).to_bytes(8, "little") in data
    )
    return {(name, 0) for name in names} | {
        (each.name, each.words) for each in stamped if each.linkage != "weak"
    }


def present_in(project: Project) -> set[tuple[str, int]]:
    return stamps_in(project.image, project) if project.stamp else symbols_in(project.image)


def write_files(project: Project) -> None:
    for name, text in {**project.files, "commands": "\n".join(project.commands) + "\n"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def failed_fixes(project: Project, answers: list[dict]) -> Iterator[str]:
    """Build again with the fix of one lost definition of each cause, and look for it in the image."""
    counts = Counter(each.name for each in project.definitions)
    fixable = ((answer, with_fix(project, answer)) for answer in answers if counts[answer["name"]] == 1)
    chosen = {answer["cause"]: (answer, fixed) for answer, fixed in fixable if fixed and not project.folds}
    for cause, (answer, fixed) in chosen.items():
        os.makedirs(cause)
        with chdir(cause):
            write_files(fixed)
            is_built = subprocess.run(["sh", "-e", "commands"], capture_output=True).returncode == 0
            if is_built and answer["name"] not in dict(present_in(fixed)):
                yield f"{answer['name']} ({cause}) is still lost after: {answer['fix']}"


def failed_repairs(project: Project) -> Iterator[str]:
    """Have `keepmark fix` mend every error that it can, build again, and look for each name in the image."""
    status, output, messages = keepmark("fix", project.image, "--format", "json")
    if status not in (0, 1) or messages:
        yield messages.strip()
        return
    fixes = [each for each in json.loads(output)["fixes"] if each["edits"] or each["link"] or each["compile"]]
    if not fixes or project.folds:
        return
    for archive in Path().rglob("*.a"):
        archive.unlink()
    commands = with_options(list(map(shlex.split, project.commands)), fixes)
    runs = (subprocess.run(each, capture_output=True) for each in commands)
    failed = next((each for each in runs if each.returncode), None)
    if failed:
        # What is kept now may refer to a name that these random projects define twice, or never.
        if not re.search(rb"undefined|duplicate|multiple definition|discarded", failed.stderr):
            yield f"the build fails after `keepmark fix`: {failed.stderr.decode()}"
        return
    present = dict(present_in(project))
    for each in fixes:
        if each["name"].startswith("km_") and each["name"] not in present:
            yield f"{each['name']} ({each['code']}) is still lost after `keepmark fix`: {each['fix']}"


def wrong_fates(project: Project, answers: list[dict]) -> list[str]:
    present = present_in(project)
    shared = ("inline", "common", *["weak"] * bool(project.stamp))
    kept = {(answer["name"], answer["file"]) for answer in answers if answer["fate"] == "kept"}
    faults = [
        f"{each['name']} in {each['file']}: unexplained" for each in answers if each["cause"] == "unexplained"
    ]
    for each in project.definitions:
        source = project.sources[each.file]
        namesakes = [other for other in project.definitions if other.name == each.name]
        if each.is_function or project.folds or any(other.linkage in shared for other in namesakes):
            said, is_there = (
                any(name == each.name for name, _ in kept),
                any(name == each.name for name, _ in present),
            )
        elif any(
            name == each.name and file not in project.sources for name, file in kept
        ):  # its source is not known
            said, is_there = True, any(name == each.name for name, _ in present)
        else:
            said, is_there = (each.name, source) in kept, (each.name, each.words) in present
        # On COFF a weak definition has a symbol of its own, which stays whether or not it wins.
        is_blurred = (
            project.image.endswith(".exe") and namesakes[1:] and "weak" in {o.linkage for o in namesakes}
        )
        if (
            said != is_there and not is_blurred and not (project.folds and said)
        ):  # a folded twin may lose its symbol
            faults.append(f"{each.name} in {source}: said {'kept' if said else 'lost'}")
        is_marked = set(each.marks) - {"noinline", 'visibility("hidden")'}
        if is_marked and not any(answer["name"] == each.name and answer["marks"] for answer in answers):
            faults.append(f"{each.name} in {source}: its marks are not reported")
    return faults


def stray_files(project: Project) -> list[str]:
    """Those that no command names. lld-link writes an import library unasked."""
    named = {"commands", "image.lib", *project.files, *re.split(r"[\s:]", " ".join(project.commands))}
    paths = (str(path) for path in Path().rglob("*") if path.is_file() and path.parts[0] != "cache")
    return [path for path in paths if not {path.removesuffix(".keepmark"), "./" + path} & named]


def build_and_compare(project: Project) -> list[str]:
    write_files(project)
    for command in map(shlex.split, project.commands):
        status, _, messages = (
            keepmark("run", "--", *command) if "-o" in command else (subprocess.call(command), "", "")
        )
        if "keepmark: " in messages or "Traceback" in messages:
            return [messages.strip()]
        if status:
            Path("messages").write_text(messages)
            return [NOT_BUILT]
    if strays := stray_files(project):
        return [f"left behind: {', '.join(strays)}"]
    documents = []
    for question in (["check", project.image], ["why", project.image, "km_*"]):
        status, output, messages = keepmark(*question, "--format", "json")
        if status not in (0, 1) or messages:
            return [messages.strip()]
        documents.append(json.loads(output))
    unexplained, answers = documents[0]["unexplained"], documents[1]["definitions"]
    faults = [f"{unexplained} unexplained sections"] * bool(unexplained) + wrong_fates(project, answers)
    faults += [] if project.stamp else differences(project.image)
    return faults or list(failed_fixes(project, answers)) or list(failed_repairs(project))


def try_seed(seed: int, generator: type[Generator], size: int, keep: Path | None) -> tuple[int, list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep / str(seed) if keep else Path(scratch, "project")
        folder.mkdir(parents=True)
        os.chdir(folder)
        os.environ["KEEPMARK_CACHE_DIR"] = str(folder / "cache")
        return seed, build_and_compare(generator(seed, size).project())


def main() -> int:
    from concurrent.futures import ProcessPoolExecutor

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--format", choices=GENERATORS, default="elf")
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--size", type=int, default=1, help="multiplies the number of definitions")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--keep", type=lambda path: Path(path).resolve(), help="build in this folder, and leave it"
    )
    arguments = parser.parse_args()
    os.environ["KEEPMARK_TRACEBACK"] = "1"
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # threads and fork do not mix
    for name in PRELOADED:
        import_module(f"keepmark.{name}")
    tally = Counter()
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        for seed, faults in pool.map(
            partial(
                try_seed, generator=GENERATORS[arguments.format], size=arguments.size, keep=arguments.keep
            ),
            seeds,
        ):
            verdict = "agree" if not faults else "not built" if faults == [NOT_BUILT] else "wrong"
            tally[verdict] += 1
            if verdict == "wrong":
                print(f"seed {seed}: {'; '.join(faults)}", flush=True)
    print(
        f"{tally['agree']} agree, {tally['wrong']} wrong, {tally['not built']} that the toolchain refuses "
        "to build"
    )
    return 0 if tally["agree"] and not tally["wrong"] else 1


if __name__ == "__main__":
    sys.exit(main())
