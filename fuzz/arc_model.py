"""A model of reference counts, which runs the small functions that arc_exhaustive.py writes.

There are two objects, A and B, and one strong global. Everything that IR leaves open is a choice, and every
combination of choices is tried:

- Which objects the parameters are, whether the caller gave a reference with each, and what the global holds.
- Whether each callee borrows its argument, consumes a reference to it, or hands one back. One that has no
  argument may do the same to A, and one that returns its argument may both consume and hand back.
- Whether each call and each dealloc drops all references that others have to A, and to B.
- Whether a returned object is in the pool, and which way each branch goes.

A run counts only if the function as written is right in it: it touches no dead object, and it gives up only
references that it has, under either name. The optimised function must then make the same calls and deallocs,
in the same order. The model reads the text itself, and uses nothing of keepmark's.
"""

import re

MAX_TURNS = 2
"""How often the loops of one run may go round."""
_RESULT = re.compile(r"(?:(%[\w.]+) = )?(?:(?:no)?tail )?(\w+)(.*)")
_OPERAND = re.compile(r"[%@][\w.]+|null")
_COUNTING = {
    "retain": ["retain"],
    "retainAutoreleasedReturnValue": ["retain"],
    "release": ["release"],
    "autorelease": ["autorelease"],
    "autoreleaseReturnValue": ["autorelease"],
    "retainAutorelease": ["retain", "autorelease"],
    "retainAutoreleaseReturnValue": ["retain", "autorelease"],
}


def parse(body):
    """The blocks by name, each as a list of (result, opcode, operands)."""
    blocks = {}
    for line in filter(None, (each.partition(";")[0].strip() for each in body.splitlines())):
        if line.endswith(":"):
            code = blocks["%" + line[:-1]] = []
        else:
            result, opcode, rest = _RESULT.fullmatch(line).groups()
            code.append((result, opcode, _OPERAND.findall(rest)))
    return blocks


def difference(before, after):
    """Returns how many runs were compared, and the two traces of the first that differs, if one does."""
    programs, compared, choices = (parse(before), parse(after)), 0, []
    mentioned = set(_OPERAND.findall(before))
    while True:
        original = _Run(choices, mentioned, keeps_accounts=True)
        if (expected := original.trace(programs[0]))[-1] == "end":
            compared += 1
            if (found := _Run(choices, mentioned, keeps_accounts=False).trace(programs[1])) != expected:
                return compared, (expected, found)
        choices = original.next_choices()
        if choices is None:
            return compared, None


class _Wrong(Exception):
    pass


class _Run:
    def __init__(self, choices, mentioned, keeps_accounts):
        self.choices, self.made = choices, []
        self.mentioned, self.keeps_accounts = mentioned, keeps_accounts
        self.objects = "AB" if any(each.startswith("%y") for each in mentioned) else "A"
        self.events, self.pool, self.conventions = [], [], {}
        self.counts = {None: 0, "A": 1, "B": 1}
        self.others = dict(self.counts)  # the references that a callee may drop
        self.owned = {"A": 0, "B": 0}  # the function's own
        self.values = {"null": None}
        self.is_over = False
        self.stored = None  # the object in the global

    def choose(self, *options):
        index = self.choices[len(self.made)] if len(self.made) < len(self.choices) else 0
        self.made.append((index, len(options)))
        return options[index % len(options)]

    def next_choices(self):
        """Counts up like an odometer, so that each run has other choices. None after the last."""
        while self.made:
            index, options = self.made.pop()
            if index + 1 < options:
                return [each for each, _ in self.made] + [index + 1]
        return None

    def trace(self, blocks):
        try:
            self.execute(blocks)
        except _Wrong as wrong:
            return [*self.events, str(wrong)]
        return [*self.events, "end"]

    def execute(self, blocks):
        self.enter()
        name, previous, seen, turns = "%entry", None, set(), 0
        while name:
            turns += name in seen and name.startswith("%head")
            if turns > MAX_TURNS:
                raise _Wrong("too many turns")
            seen.add(name)
            for result, opcode, operands in blocks[name]:
                if opcode == "phi":
                    self.values[result] = self.values[operands[operands.index(previous) - 1]]
                elif opcode == "br":
                    previous, name = name, self.target(operands)
                elif opcode == "ret":
                    name = self.events.append(f"return {self.values[operands[0]]}")
                else:
                    self.values[result] = getattr(self, opcode)(*operands)
        self.is_over = True
        for each in self.objects:
            self.drop(each)
        self.events.append("pop")
        while self.pool:
            self.release(self.pool.pop())

    def enter(self):
        """Nothing is chosen about a parameter or global that the function does not mention."""
        for name, objects in (("%x", "A"), ("%y", "BA")):
            if name in self.mentioned:
                self.values[name] = each = self.choose(*objects)
                if self.choose(False, True):
                    self.counts[each] += 1
                    self.owned[each] += 1
                    if self.choose(False, True):
                        self.drop(each)
        if "@g" in self.mentioned:
            self.stored = self.retain(self.choose(None, *self.objects))

    def target(self, operands):
        if len(operands) == 1:
            return operands[0]
        is_taken = self.choose(False, True) if operands[0] == "%c" else self.values[operands[0]]
        return operands[1 if is_taken else 2]

    def account(self, each, change):
        if each and self.keeps_accounts:
            self.owned[each] += change
            if self.owned[each] < 0:
                raise _Wrong(f"a reference to {each} is given up twice")

    def touch(self, each):
        if each and not self.counts[each]:
            raise _Wrong(f"{each} is used after its dealloc")
        return each

    def retain(self, each):
        self.counts[self.touch(each)] += 1
        return each

    def autorelease(self, each):
        self.pool.append(self.touch(each))

    def release(self, each):
        self.counts[self.touch(each)] -= 1
        if each and not self.counts[each]:
            self.run_other_code(f"dealloc {each}")

    def drop(self, each):
        if self.stored == each:
            self.stored = None
            self.release(each)
        while self.others[each]:
            self.others[each] -= 1
            self.release(each)

    def run_other_code(self, event):
        self.events.append(f"{event} (g is {self.stored})")
        for each in "" if self.is_over else self.objects:
            if (self.others[each] or self.stored == each) and self.choose(False, True):
                self.drop(each)
        self.events.append("back")

    def icmp(self, value, _null):
        return self.values[value] is not None

    def load(self, _global):
        return self.stored

    def store(self, value, _global):
        """The new value's reference goes to the global, and the old value's comes to the function."""
        self.account(self.stored, 1)
        self.stored = self.touch(self.values[value])
        self.account(self.stored, -1)

    def call(self, callee, *arguments):
        name, objects = callee.removeprefix("@llvm.objc."), [self.values.get(each) for each in arguments]
        if name == "storeStrong":
            old, self.stored = self.stored, self.retain(objects[1])
            return self.release(old)
        if name in _COUNTING:
            for action in _COUNTING[name]:
                self.account(objects[0], 1 if action == "retain" else -1)
                getattr(self, action)(objects[0])
            return objects[0]
        if callee != "@get":
            return self.run_callee(callee, self.touch(objects[0]) if objects else "A")
        self.run_other_code(callee)
        result = self.touch(self.choose("A", "B"))
        if self.choose(False, True):
            self.autorelease(self.retain(result))
        return result

    def run_callee(self, callee, each):
        if callee not in self.conventions:
            both = [("consumes", "hands back")] * (callee == "@same")
            self.conventions[callee] = self.choose((), ("consumes",), ("hands back",), *both)
        convention = self.conventions[callee]
        if "consumes" in convention and each:
            self.account(each, -1)
            self.others[each] += 1
        self.run_other_code(" ".join([f"{callee}({each})", *convention]))
        if "hands back" in convention:
            self.account(self.retain(each), 1)
        return each
