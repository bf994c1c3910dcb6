"""Seeded random ARC programs, in Objective-C, for the counting runtime and library.h.

They print the values that they see and each dealloc, so the output shows when every object dies.
"""

import random
from contextlib import contextmanager


def batch(seeds):
    """Two source files, which call across to each other. The first runs each seed's program."""
    files = ['#include "library.h"\n'] * 2
    for seed in seeds:
        for index, text in enumerate(_Writer(seed).program()):
            files[index] += text
    names = ", ".join(f"p{seed}" for seed in seeds)
    files[0] += (
        f"int main(void) {{ void (*all[])(void) = {{{names}}}; return run_all(all, {len(seeds)}); }}\n"
    )
    return files


class _Writer:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.strong, self.weak, self.actions, self.callees = [], [], [], []
        self.shared = []  # the `__block` variables
        self.fixed = []  # what can be read and not assigned: `self`, and a block's captures
        self.names = self.loops = 0
        # Once clang's two builds differ, nothing later in a run can be judged. Short programs differ less.
        self.is_short = seed % 3 != 0

    def program(self):
        files, count = ["", ""], self.random.randint(1, 3)
        for index in range(count):
            name = f"p{self.seed}_{index}"
            kind = self.random.choice(["static", "static NOINLINE", "NOINLINE", "", "method"])
            is_apart = index == 0 and "static" not in kind and self.random.random() < 0.5
            self.strong, self.weak, self.actions, self.shared = ["a", "b"], [], [], []
            self.fixed = ["self"] * (kind == "method")
            body = f"{{\n{self.body()}return {self.value()};\n}}\n"
            if kind == "method":
                verb = self.random.choice(["run", "copy", "init"])
                head = f"@interface {name} : Node - (id){verb}:(id)a with:(id)b; @end\n"
                text = f"@implementation {name}\n- (id){verb}:(id)a with:(id)b {body}@end\n"
                self.callees.append(f"[({name} *)[{name} new:{800 + index}] {verb}:{{}} with:{{}}]")
            else:
                head, text = f"{kind} id {name}(id a, id b);\n", f"{kind} id {name}(id a, id b) {body}"
                self.callees.append(name + "({}, {})")
            files = [each + head * (at == 0 or is_apart) for at, each in enumerate(files)]
            files[is_apart] += text
        start = self.callees[-1].format(*self.random.choice([("g[0]", "g[1]"), ("nil", "nil")]))
        return files[0] + f"void p{self.seed}(void) {{ see(obj_value({start})); drop(); see(0); }}\n", files[
            1
        ]

    def body(self):
        if not self.is_short:
            return self.block(2, 6)
        return self.random.choice([lambda: "", lambda: self.holder(1), lambda: self.block(1, 2)])()

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def local(self):
        return self.random.choice(self.strong + self.fixed)

    def variable(self):
        return self.random.choice(self.strong)

    def weak_variable(self):
        return self.random.choice([*(each for each in self.weak if each not in self.fixed), "gw"])

    def slot(self):
        is_field = "self" in self.fixed and self.random.random() < 0.5
        return "self->field" if is_field else f"g[{self.random.randrange(3)}]"

    def property(self):
        return f"((Node *){self.local()}).{self.random.choice(['next', 'locked', 'delegate'])}"

    def choose(self, table):
        """Call one of the functions in a table of (weight, function)."""
        return self.random.choices([make for _, make in table], [weight for weight, _ in table])[0]()

    def value(self):
        number = self.random.randrange(1, 800)
        return self.choose(
            [
                (10, self.local),
                (9, self.slot),
                (2, lambda: "nil"),
                (3, lambda: f"(id)[Node new:{number}]"),
                (2, self.property),
                (1, lambda: f"[{self.local()} itself]"),
                (1, lambda: f"[{self.local()} exchange:{self.local()}]"),
                (5, lambda: f"{self.random.choice(['get', 'fetch', 'lend'])}({number % 3})"),
                (4, lambda: f"{self.random.choice(['own', 'same', 'handed', 'renewed'])}({self.local()})"),
                (1, lambda: f"(last = {self.slot()}, checked((__bridge void *)last), last)"),
                (1, lambda: f"pick({self.local()}, {self.local()})"),
                (2, lambda: f"({self.condition()} ? {self.local()} : {self.value()})"),
                (2, lambda: self.random.choice([*self.weak, "gw"])),
                (1, lambda: f"perform(saved, {self.local()})"),
                (1, lambda: f"perform([{self.local()} action], {self.local()})"),
                (3 * bool(self.actions), lambda: f"{self.random.choice(self.actions)}({self.local()})"),
                (3 * bool(self.callees), self.call),
            ]
        )

    def call(self):
        return self.random.choice(self.callees).format(self.local(), self.local())

    def condition(self):
        return self.choose(
            [
                (5, lambda: "(roll() & 1)"),
                (2, lambda: f"(dice & {1 << self.random.randrange(16, 20)})"),
                (2, self.local),
                (1, lambda: f"({self.local()} == {self.local()})"),
            ]
        )

    def block(self, depth, most=3):
        return "".join(self.statement(depth) + "\n" for _ in range(self.random.randint(1, most)))

    @contextmanager
    def nested(self):
        names = ("strong", "weak", "actions", "shared", "fixed")
        outer = {name: list(getattr(self, name)) for name in names} | {"loops": self.loops}
        yield
        vars(self).update(outer)

    def scope(self, depth):
        with self.nested():
            return f"{{\n{self.block(depth - 1)}}}"

    def declare(self, qualifier, *lists):
        name, value = self.fresh(), self.value()
        for names in lists:
            names.append(name)
        return f"{qualifier}id {name} = {value};"

    def literal(self, depth):
        with self.nested():
            name = self.fresh()
            self.fixed += [each for each in self.strong + self.weak if each not in self.shared]
            self.strong, self.loops = [name, *self.shared], 0
            return f"^id(id {name}) {{\n{self.block(depth - 1)}return {self.value()};\n}}"

    def action(self, depth):
        name, literal = self.fresh(), self.literal(depth)
        self.actions.append(name)
        keeper = self.random.choice(["", f"saved = {name};", f"[{self.local()} setAction:{name}];"])
        return f"Action {name} = {literal}; {keeper}"

    def holder(self, depth):
        """A variable that is hardly used, so that all that it does is keep an object alive."""
        name = self.fresh()
        qualifier = self.random.choice(["", "", "", "PRECISE "])
        uses = [f"borrow({name});", f"glance({name});", f"[{name} close];", f"last = {name}; peek();"]
        uses += [
            f"drop(); ignore({name});",
            f"drop(); quiet += {name} != nil;",
            f"drop(); see(obj_value({self.local()}));",
            f"borrow({name}); if (__builtin_constant_p(dice)) see(obj_value({name}));",
            f"{self.give(name)} drop(); see(obj_value({name})); {self.take_back(name)}",
        ]
        use = self.random.choice([*uses, f"note({name});", f"g[2] = {name};", "drop();", "drop(); see(0);"])
        around = self.random.choice(["{}", "{}", "@autoreleasepool {{ {} }}", "if (roll() & 1) {{ {} }}"])
        before, after = (self.random.choice(["", "", self.scope(depth)]) for _ in range(2))
        value = self.random.choice([self.slot, self.slot, self.value])()
        return f"{{ {qualifier}id {name} = {value}; {before} {around.format(use)} {after} }}"

    def give(self, name):
        """A statement that gives a new reference away."""
        retained = f"(__bridge_retained void *){name}"
        ways = [f"eat({name});", f"let_go({retained});", f"if (!context) context = {retained};"]
        return self.random.choice([*ways, f"{self.slot()} = {name};"])

    def take_back(self, name):
        """A statement that releases a reference which no retain of its own has made."""
        pointer, owner = f"(__bridge void *){name}", self.fresh()
        ways = [f"id {owner} = {each}({name});" for each in ("own", "handed", "renewed")]
        way = self.random.choice([*ways, f"hold({pointer}); id {owner} = (__bridge_transfer id){pointer};"])
        return f"{{ {way} {self.random.choice(['', f'see(obj_value({owner}));'])} }}"

    def attempt(self, depth):
        with self.nested():
            body = f"{self.block(depth - 1)}fail({self.local()});\n{self.block(depth - 1, 1)}"
        with self.nested():
            self.fixed.append(name := self.fresh())
            handler = (
                f"@catch (id {name}) {{\n{self.block(depth - 1)}{self.random.choice(['', '', '@throw;'])}}}"
            )
        cleanup = f"@finally {{ {self.random.choice(['drop();', f'borrow({self.local()});'])} }}"
        return f"@try {{\n{body}}} {self.random.choice([handler, handler, handler + cleanup, cleanup])}"

    def loop(self, depth):
        counter = self.fresh()
        self.loops += 1
        body = self.scope(depth)
        self.loops -= 1
        return f"for (int {counter} = opaque({self.random.randrange(4)}); {counter} > 0; {counter}--) {body}"

    def swap(self):
        first, second = self.variable(), self.random.choice([self.variable(), self.slot()])
        return f"{{ id t = {first}; {first} = {second}; {second} = t; }}"

    def statement(self, depth):
        nests = depth > 0
        return self.choose(
            [
                (8, lambda: self.declare("", self.strong)),
                (2, lambda: self.declare("__weak ", self.weak)),
                (1, lambda: self.declare("__block ", self.strong, self.shared)),
                (5, lambda: f"{self.variable()} = {self.value()};"),
                (4, lambda: f"{self.slot()} = {self.value()};"),
                (2, lambda: f"{self.weak_variable()} = {self.local()};"),
                (3, lambda: f"{self.property()} = {self.value()};"),
                (6, lambda: f"see(obj_value({self.local()}));"),
                (1, lambda: f"see(obj_value({self.value()}));"),
                (1, lambda: f"if ({self.local()}) obj_value({self.local()});"),
                (3, lambda: "drop();"),
                (2, lambda: f"(void){self.value()};"),
                (2, lambda: f"note({self.local()});"),
                (2, lambda: f"{self.random.choice(['borrow', 'eat'])}({self.local()});"),
                (1, lambda: f"fill(&{self.variable()}, {self.local()});"),
                (1, lambda: f"put(&{self.slot()}, {self.local()});"),
                (2, self.swap),
                (2, lambda: self.give(self.local())),
                (2, lambda: self.take_back(self.local())),
                (1, lambda: f"fail({self.local()});"),
                (4 * nests, lambda: self.attempt(depth)),
                (1, lambda: f"eat((__bridge_transfer id)(__bridge_retained void *){self.local()});"),
                (
                    1,
                    lambda: (
                        f"{{ id both[] = {{{self.value()}, {self.local()}}}; borrow(both[roll() & 1]); }}"
                    ),
                ),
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
                (1 * nests, lambda: f"@synchronized({self.local()}) {self.scope(depth)}"),
                (8 * nests, lambda: self.holder(depth)),
                (3 * nests, lambda: self.action(depth)),
                (2 * nests, lambda: f"apply({self.literal(depth)}, {self.local()});"),
            ]
        )
