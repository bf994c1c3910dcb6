"""Random histories of edits, plain builds, watched builds, copies and deletions, held against a clean build.

After each step `keepmark check` must find what it finds after a clean watched build of the same sources, or
say that it cannot tell. Hypothesis shrinks a failing history to a short one.

usage: python fuzz/histories.py [--histories N] [--steps N] [--seed N]
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

# As in many a real Makefile, nothing depends on the header, and `two` does not depend on its archive.
MAKEFILE = """
CFLAGS = -O1 -fdata-sections
LDFLAGS = -Wl,--gc-sections
all: one out/two three.hex
one: one.o shared.o
out/two: two.o shared.o | lib.a
\tmkdir -p out && $(CC) $(LDFLAGS) $^ lib.a -o $@
lib.a: member.o
\tar rcs $@ $^
%.hex: %.elf
\tobjcopy -O ihex $< $@
%.elf: %.c
\t$(CC) $(CFLAGS) $(LDFLAGS) $< -o $@
"""
# Each file defines a constant that is collected. Marking it `used` changes no byte of any object or image.
SOURCES = {
    "one.c": '#include "header.h"\nint main(void) { return 1; }',
    "two.c": "int member(void);\nint main(void) { return member(); }",
    "three.c": "int main(void) { return 3; }",
    "shared.c": "",
    "member.c": "int member(void) { return 2; }",
    "header.h": "",
}
OUTPUTS = (
    "one",
    "one.keepmark",
    "one.o",
    "shared.o",
    "out/two",
    "out/two.keepmark",
    "lib.a",
    "three.hex",
    "cache",
)


def write_source(folder, name, is_marked):
    mark = "__attribute__((used))" * is_marked
    (folder / name).write_text(f"{SOURCES[name]}\n{mark} const int in_{name[:-2]} = 1;\n")


def new_project(folder, marked):
    folder.mkdir()
    (folder / "Makefile").write_text(MAKEFILE)
    for name in SOURCES:
        write_source(folder, name, name in marked)


def run(folder, *command):
    environment = os.environ | {"KEEPMARK_CACHE_DIR": str(folder.parent / "cache")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert "internal error" not in done.stderr and "Traceback" not in done.stderr, done.stderr
    return done


def verdict(folder, *subject):
    """Each error with its image, or None where the gate says that it cannot tell."""
    done = run(folder, "keepmark", "check", "--format", "json", *subject)
    if done.returncode == 2:
        return None
    errors = [each for each in json.loads(done.stdout)["findings"] if each["severity"] == "error"]
    assert done.returncode == bool(errors)
    if any(each["code"] == "incomplete" for each in errors):
        return None
    return {(each["image"], each["name"]) for each in errors}


@cache
def clean_verdict(marked):
    with tempfile.TemporaryDirectory() as top:
        new_project(Path(top, "clean"), marked)
        found = verdict(Path(top, "clean"), "--", "make")
    assert found is not None and {name for _, name in found} == {f"in_{each[:-2]}" for each in marked}
    return found


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.top, self.marked, self.copies = Path(tempfile.mkdtemp()), frozenset(), 0
        self.folder = self.top / "project"
        new_project(self.folder, self.marked)
        assert verdict(self.folder, "--", "make") == set()

    def teardown(self):
        try:
            self.checked_build()
        finally:
            shutil.rmtree(self.top)

    def check_image(self):
        found = verdict(self.folder, "one")
        assert found is None or found == {each for each in clean_verdict(self.marked) if each[0] == "one"}

    @rule(name=st.sampled_from(list(SOURCES)))
    def edit(self, name):
        time.sleep(0.02)  # make goes by the times of files, which advance in ticks.
        self.marked ^= {name}
        write_source(self.folder, name, name in self.marked)
        self.check_image()

    @rule(goal=st.sampled_from(["all", "one", "shared.o", "lib.a"]), is_watched=st.booleans())
    def build(self, goal, is_watched):
        run(self.folder, *["keepmark", "run", "--"] * is_watched, "make", goal)
        self.check_image()

    @rule()
    def checked_build(self):
        found = verdict(self.folder, "--", "make")
        assert found is None or found == clean_verdict(self.marked)

    @rule(name=st.sampled_from(OUTPUTS))
    def delete(self, name):
        run(self.folder, "rm", "-rf", "../cache" if name == "cache" else name)
        self.check_image()

    @rule(how=st.sampled_from(["cp -a", "cp -r", "mv"]))
    def move(self, how):
        self.copies += 1
        run(self.folder, *how.split(), str(self.folder), str(self.top / f"copy{self.copies}"))
        self.folder = self.top / f"copy{self.copies}"
        self.check_image()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chosen = settings(
        max_examples=arguments.histories,
        stateful_step_count=arguments.steps,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(arguments.seed)(History), settings=chosen)
    print(f"{arguments.histories} histories agree with a clean build")


if __name__ == "__main__":
    main()
