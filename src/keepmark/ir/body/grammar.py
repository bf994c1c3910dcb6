"""The syntax of each instruction, read into its operands and the text between them."""

from collections.abc import Callable
from functools import lru_cache
from sys import intern

from keepmark.ir.body import words
from keepmark.ir.body.operands import OperandReader
from keepmark.ir.body.values import Argument, Bundle, Call, Instruction, Phi
from keepmark.ir.readonly import FixedList
from keepmark.ir.syntax.keywords import CONVENTION
from keepmark.ir.syntax.lexer import unquote


@lru_cache(maxsize=4096)
def _result_of(called: str) -> str:
    """`i32 (ptr, ...)` gives `i32`. Any other type is itself the result."""
    if called[-1] != ")":
        return called
    depth = 0
    for index in range(len(called) - 1, 0, -1):
        depth += (called[index] == ")") - (called[index] == "(")
        if not depth and called[index - 1] == " ":
            return called[: index - 1]
        if not depth:
            break
    return called


class InstructionReader(OperandReader):
    """Each method named for an instruction reads what follows the opcode, and returns the result's type."""

    def instruction(self) -> Instruction:
        """Read from the opcode to the last attachment."""
        first = self.at
        self.parts, self.operands, self.copied = [], [], self.starts[first]
        opcode = self.tokens[first]
        instruction: Instruction
        if opcode in words.CALLS or opcode in words.TAIL_KINDS:
            instruction = self.call()
        elif opcode == "phi":
            instruction = self.phi()
        elif read := _SYNTAX.get(opcode):
            self.at += 1
            instruction = Instruction()
            instruction._opcode, instruction._type = intern(opcode), read(self)
        else:
            raise self.expected("an instruction")
        self.cut(self.ends[self.at - 1])
        instruction._parts, instruction._operands = self.parts, FixedList(self.operands)
        instruction._attachments = self.attachments() if self.tokens[self.at] == "," else ()
        instruction._metadata = None
        return instruction

    # Computation

    def binary(self) -> str:
        type = self.several(1)
        self.take(",")
        self.value(type)
        return type

    def compare(self) -> str | None:
        return None if self.binary()[0] == "<" else "i1"

    def cast(self) -> str:
        self.several(1)
        self.take("to")
        return self.type()

    def select(self) -> str:
        self.several(3)
        return self.operands[1].type

    def vector(self, count: int) -> None:
        """The text does not spell out the result's type."""
        self.several(count)

    def extractvalue(self) -> None:
        self.several(1)
        self.indices()

    def insertvalue(self) -> str:
        type = self.several(2)
        self.indices()
        return type

    def indices(self) -> None:
        self.take(",")
        self.skip_number()
        while self.more():
            self.skip_number()

    def va_arg(self) -> str:
        self.typed()
        self.take(",")
        return self.type()

    def phi(self) -> Phi:
        phi = Phi()
        self.at += 1
        self.skip_words(words.FAST_MATH)
        phi._opcode = "phi"
        phi._type = type = self.type()
        phi._opening = self.text[self.copied : self.ends[self.at - 1]]
        going = self.tokens[self.at] == "["
        while going:
            self.take("[")
            self.value(type)
            self.take(",")
            self.value("label")
            self.take("]")
            going = self.more()
        return phi

    # Memory

    def placement(self) -> None:
        self.skip_words(words.ORDERINGS)
        while self.more():
            if self.tokens[self.at] not in ("align", "addrspace"):
                raise self.expected("'align' or a metadata attachment")
            self.skip_attribute()

    def alloca(self) -> None:
        self.skip_words(words.FLAGS)
        self.type()
        if self.tokens[self.at + 1] not in ("align", "addrspace") and self.more():
            self.typed()
        self.placement()

    def load(self) -> str:
        self.skip_words(words.FLAGS)
        type = self.type()
        self.take(",")
        self.typed()
        self.placement()
        return type

    def access(self, count: int) -> None:
        self.several(count)
        self.placement()

    def atomicrmw(self) -> str:
        self.accept("volatile")
        if self.at_type() or not self.at_attribute():
            raise self.expected("an operation")
        self.at += 1
        self.access(2)
        return self.operands[1].type

    def getelementptr(self) -> None:
        self.skip_words(words.FLAGS)
        self.type()
        self.take(",")
        self.typed()
        while self.more():
            self.several(1)

    # Control

    def ret(self) -> None:
        type = self.type()
        if type != "void":
            self.value(type)

    def br(self) -> None:
        if self.typed().type != "label":
            for _ in range(2):
                self.take(",")
                self.label()

    def switch(self) -> None:
        self.typed()
        self.take(",")
        self.label()
        self.take("[")
        while not self.accept("]"):
            self.typed()
            self.take(",")
            self.label()

    def indirectbr(self) -> None:
        self.typed()
        self.take(",")
        self.listed("[", "]", self.label)

    def landingpad(self) -> str:
        type = self.type()
        self.accept("cleanup")
        while self.accept("catch") or self.accept("filter"):
            self.typed()
        return type

    def token_after(self, word: str) -> None:
        self.take(word)
        self.value("token")

    def unwind(self) -> None:
        self.take("unwind")
        if self.accept("to"):
            self.take("caller")
        else:
            self.label()

    def catchswitch(self) -> str:
        self.token_after("within")
        self.listed("[", "]", self.label)
        self.unwind()
        return "token"

    def pad(self) -> str:
        self.token_after("within")
        self.listed("[", "]", self.typed)
        return "token"

    def catchret(self) -> None:
        self.token_after("from")
        self.take("to")
        self.label()

    def cleanupret(self) -> None:
        self.token_after("from")
        self.unwind()

    def record(self) -> None:
        self.listed("(", ")", self.wrapped)

    # Calls

    def call(self) -> Call:
        call, tokens = Call(), self.tokens
        if tokens[self.at] in words.TAIL_KINDS:
            self.at += 1
            if tokens[self.at] != "call":
                raise self.expected("'call'")
        self.cut(self.starts[self.at])
        call._opcode = intern(tokens[self.at])
        self.at += 1
        self.call_opening()
        call._callee = self.value(self.type())
        call._type = _result_of(call.callee.type)
        arguments: list[Argument] = []
        self.take("(")
        while tokens[self.at] != ")":
            if arguments:
                self.take(",")
            if not self.accept("..."):
                arguments.append(self.argument())
        call._arguments = FixedList(arguments)
        self.at += 1
        self.cut(self.ends[self.at - 1])
        call._function_slot = len(self.parts)
        while self.at_function_attribute():
            self.skip_attribute()
        self.cut(self.ends[self.at - 1])
        call._bundles = self.bundles() if tokens[self.at] == "[" else ()
        call._bundles_end = len(self.parts)
        if call.opcode != "call":
            self.take("to")
            self.label()
        if call.opcode == "invoke":
            self.take("unwind")
            self.label()
        elif call.opcode == "callbr":
            self.listed("[", "]", self.label)
        return call

    def call_opening(self) -> None:
        """Up to the type: one part that ends with the calling convention, and one of attributes."""
        if not self.at_type():
            self.skip_words(words.FAST_MATH)
            if CONVENTION.fullmatch(self.tokens[self.at]):
                self.skip_attribute()
        self.cut(self.ends[self.at - 1])
        while not self.at_type() and self.at_attribute() and self.tokens[self.at] != "addrspace":
            self.skip_attribute()
        self.cut(self.starts[self.at])
        if self.tokens[self.at] == "addrspace":
            self.skip_attribute()

    def argument(self) -> Argument:
        type = self.type()
        self.cut(self.ends[self.at - 1])
        if type != "metadata" and self.tokens[self.at][:1] != "%":
            while (
                self.at_attribute()
                and self.tokens[self.at] not in words.VALUE_WORDS
                and self.tokens[self.at][1:3] != "0x"
            ):
                self.skip_attribute()
        attributes = self.text[self.copied : self.starts[self.at]]
        self.copied = self.starts[self.at]
        argument = self.wrapped(Argument) if type == "metadata" else self.value(type, Argument)
        assert isinstance(argument, Argument)
        argument._attributes = intern(attributes)
        return argument

    def at_function_attribute(self) -> bool:
        token = self.tokens[self.at]
        if token[:1] == "#":
            return token[1:].isdigit()
        return token not in _AFTER_CALL and self.at_attribute()

    def bundles(self) -> tuple[Bundle, ...]:
        found = []

        def bundle() -> None:
            self.skip_string()
            tag, first = unquote(self.tokens[self.at - 1]), len(self.operands)
            self.listed("(", ")", self.typed)
            found.append(Bundle(tag, tuple(self.operands[first:])))

        self.listed("[", "]", bundle)
        self.cut(self.ends[self.at - 1])
        return tuple(found)


_SYNTAX: dict[str, Callable[[InstructionReader], str | None]] = {
    **dict.fromkeys(words.BINARY, InstructionReader.binary),
    **dict.fromkeys(words.CASTS, InstructionReader.cast),
    **dict.fromkeys(words.RECORDS, InstructionReader.record),
    **dict.fromkeys(("icmp", "fcmp"), InstructionReader.compare),
    **dict.fromkeys(("catchpad", "cleanuppad"), InstructionReader.pad),
    **dict.fromkeys(("fneg", "freeze"), lambda reader: reader.several(1)),
    "alloca": InstructionReader.alloca,
    "atomicrmw": InstructionReader.atomicrmw,
    "br": InstructionReader.br,
    "catchret": InstructionReader.catchret,
    "catchswitch": InstructionReader.catchswitch,
    "cleanupret": InstructionReader.cleanupret,
    "cmpxchg": lambda reader: reader.access(3),
    "extractelement": lambda reader: reader.vector(2),
    "extractvalue": InstructionReader.extractvalue,
    "fence": InstructionReader.placement,
    "getelementptr": InstructionReader.getelementptr,
    "indirectbr": InstructionReader.indirectbr,
    "insertelement": lambda reader: reader.several(3),
    "insertvalue": InstructionReader.insertvalue,
    "landingpad": InstructionReader.landingpad,
    "load": InstructionReader.load,
    "resume": InstructionReader.ret,
    "ret": InstructionReader.ret,
    "select": InstructionReader.select,
    "shufflevector": lambda reader: reader.vector(3),
    "store": lambda reader: reader.access(2),
    "switch": InstructionReader.switch,
    "unreachable": lambda reader: None,
    "va_arg": InstructionReader.va_arg,
}
_AFTER_CALL = {*_SYNTAX, *words.CALLS, *words.TAIL_KINDS, *words.DIRECTIVES, "phi", "to"}
