"""Seeded random ARC programs, in Objective-C, for the counting runtime.

The specification lets an object in an ordinary variable die after its last use, so what a program may print
depends on its flavour. All of them abort on a use after free, and fail on a leak.

exact   prints values and how many objects have died. Its releases are all made precise beforehand.
plain   prints values only, and has no weak variables or deallocs that could change them.
loose   has weak variables and deallocs with effects, and prints nothing that depends on when an object dies.
"""

import random

FLAVOURS = ("exact", "plain", "loose")

PRELUDE = """
#include "rt.h"
#define CONSUMED __attribute__((ns_consumed))
void abort(void), exit(int); int fork(void), wait(int *), fflush(void *), dprintf(int, const char *, ...);
id g[3]; __weak id gw; unsigned sum, deaths, dice, quiet;
int roll(void); void see(int);
NOINLINE int roll(void) { dice = dice * 1103515245 + 12345; return dice >> 16; }
NOINLINE void see(int value) { sum = sum * 31 + (LOOSE ? 1 : value) + (EXACT ? deaths << 8 : 0); }
static void count(void) { deaths++; }
static void clear(void) { deaths++; g[0] = nil; }
static void litter(void) { deaths++; obj_temp(0); }
static void forget(void) { deaths++; gw = nil; g[1] = nil; }
NOINLINE id hooked(int v, int k) OWNED {
  id o = obj_new(v); obj_on_dealloc(o, PLAIN || k == 0 ? count : k == 1 ? clear : k == 2 ? litter : forget);
  return o; }
NOINLINE void drop(void) { g[0] = nil; g[1] = nil; g[2] = nil; }
NOINLINE static void note(id x) { quiet += x == g[0]; }
NOINLINE void borrow(__unsafe_unretained id x) { drop(); see(obj_value(x)); }
NOINLINE void eat(CONSUMED id x) { see(obj_value(x)); }
NOINLINE id own(id x) OWNED { return x; }
NOINLINE void fill(__autoreleasing id *out, id x) { *out = x; }
static id get(int i) { return g[i]; }
static id pick(id a, id b) { return roll() & 1 ? a : b; }
static void put(__strong id *slot, id x) { *slot = x; }
"""

MAIN = """
int main(void) {
  void (*programs[])(void) = {%s};
  for (int i = 0; i < sizeof programs / sizeof *programs; i++) {
    int status;
    if (!fork()) {
      for (int run = 0; run < 6; run++) @autoreleasepool {
        dice = run; for (int k = 0; k < 3; k++) g[k] = hooked(900 + k, run %% 4);
        see(rt_try(programs[i]));
      }
      @autoreleasepool { drop(); gw = nil; opaque(0); }
      dprintf(2, "sum=%%u ", sum + (LOOSE ? 0 : quiet));
      exit(0);
    }
    wait(&status);
    dprintf(2, "status=%%d\\n--\\n", status);
  }
}
"""


def batch(seeds, flavour):
    """One source file that runs each seed's program in a process of its own."""
    flags = "".join(f"#define {each.upper()} {int(each == flavour)}\n" for each in FLAVOURS)
    programs = "".join(_Writer(seed, flavour).program() for seed in seeds)
    return flags + PRELUDE + programs + MAIN % ", ".join(f"p{seed}" for seed in seeds)


class _Writer:
    def __init__(self, seed, flavour):
        self.seed, self.flavour = seed, flavour
        self.random = random.Random(seed)
        self.strong, self.weak, self.callees = [], [], []
        self.names = self.loops = 0

    def program(self):
        text = ""
        for index in range(self.random.randint(1, 3)):
            name = f"p{self.seed}_{index}"
            self.strong, self.weak = ["a", "b"], []
            kind = self.random.choice(["static", "static NOINLINE", "NOINLINE"])
            text += f"{kind} id {name}(id a, id b) {{\n{self.block(2, 6)}return {self.value()};\n}}\n"
            self.callees.append(name)
        return text + f"void p{self.seed}(void) {{ see(obj_value({name}(g[0], g[1]))); }}\n"

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def local(self):
        return self.random.choice(self.strong)

    def slot(self):
        return f"g[{self.random.randrange(3)}]"

    def choose(self, table):
        """Call one of the functions in a table of (weight, function)."""
        return self.random.choices([make for _, make in table], [weight for weight, _ in table])[0]()

    def value(self):
        number, has_weak = self.random.randrange(1, 800), self.flavour != "plain"
        return self.choose(
            [
                (10, self.local),
                (7, self.slot),
                (2, lambda: "nil"),
                (2, lambda: f"hooked({number}, {number % 4})"),
                (1, lambda: f"obj_temp({number})"),
                (1, lambda: f"get({number % 3})"),
                (1, lambda: f"own({self.local()})"),
                (1, lambda: f"pick({self.local()}, {self.local()})"),
                (2, lambda: f"({self.condition()} ? {self.local()} : {self.value()})"),
                (2 * has_weak, lambda: self.random.choice([*self.weak, "gw"])),
                (2 * bool(self.callees), self.call),
            ]
        )

    def call(self):
        return f"{self.random.choice(self.callees)}({self.local()}, {self.local()})"

    def condition(self):
        """In a loose program the path may not depend on which objects are alive."""
        on_objects = self.flavour != "loose"
        return self.choose(
            [
                (5, lambda: "(roll() & 1)"),
                (2, lambda: f"(dice & {1 << self.random.randrange(16, 20)})"),
                (2 * on_objects, self.local),
                (1 * on_objects, lambda: f"({self.local()} == {self.local()})"),
            ]
        )

    def block(self, depth, most=3):
        return "".join(self.statement(depth) + "\n" for _ in range(self.random.randint(1, most)))

    def scope(self, depth):
        outer = list(self.strong), list(self.weak)
        text = f"{{\n{self.block(depth - 1)}}}"
        self.strong, self.weak = outer
        return text

    def declare(self, qualifier, names):
        name, value = self.fresh(), self.value()
        names.append(name)
        return f"{qualifier}id {name} = {value};"

    def precise(self, depth):
        """Only a pointer into the object is used, so only its precise lifetime keeps it."""
        name, value = self.fresh(), self.value()
        heir = self.random.choice(["", f"{self.local()} = {name};"])
        return (
            f"{{ PRECISE id {name} = {value}; int *volatile inner = {name} ? obj_payload({name}) : 0;\n"
            f"drop(); {self.scope(depth)} if (inner && *inner == -999) abort(); {heir} }}"
        )

    def loop(self, depth):
        counter = self.fresh()
        self.loops += 1
        body = self.scope(depth)
        self.loops -= 1
        return f"for (int {counter} = opaque({self.random.randrange(4)}); {counter} > 0; {counter}--) {body}"

    def swap(self):
        first, second = self.local(), self.random.choice([self.local(), self.slot()])
        return f"{{ id t = {first}; {first} = {second}; {second} = t; }}"

    def statement(self, depth):
        nests, has_weak = depth > 0, self.flavour != "plain"
        return self.choose(
            [
                (8, lambda: self.declare("", self.strong)),
                (2 * has_weak, lambda: self.declare("__weak ", self.weak)),
                (5, lambda: f"{self.local()} = {self.value()};"),
                (4, lambda: f"{self.slot()} = {self.value()};"),
                (2 * has_weak, lambda: f"{self.random.choice([*self.weak, 'gw'])} = {self.local()};"),
                (6, lambda: f"see(obj_value({self.local()}));"),
                (1, lambda: f"see(obj_value({self.value()}));"),
                (1, lambda: f"if ({self.local()}) obj_value({self.local()});"),
                (3, lambda: "drop();"),
                (2, lambda: f"note({self.local()});"),
                (2, lambda: f"{self.random.choice(['borrow', 'eat'])}({self.local()});"),
                (1, lambda: f"fill(&{self.local()}, {self.local()});"),
                (1, lambda: f"put(&{self.slot()}, {self.local()});"),
                (2, self.swap),
                (1, lambda: f"if (roll() % 5 == 0) {self.random.choice(['rt_throw()', 'return nil'])};"),
                (1, lambda: f"if (roll() % 3 == 0) return {self.local()};"),
                (
                    2 * bool(self.loops),
                    lambda: f"if (roll() & 1) {self.random.choice(['break', 'continue'])};",
                ),
                (5 * nests, lambda: f"if ({self.condition()}) {self.scope(depth)}"),
                (3 * nests, lambda: f"if ({self.condition()}) {self.scope(depth)} else {self.scope(depth)}"),
                (4 * nests, lambda: self.loop(depth)),
                (2 * nests, lambda: f"@autoreleasepool {self.scope(depth)}"),
                (2 * nests, lambda: self.precise(depth)),
            ]
        )
