"""Function bodies: blocks, instructions, operands and the control-flow graph."""

from keepmark.ir.body.body import Body
from keepmark.ir.body.flow import FlowGraph
from keepmark.ir.body.parser import build
from keepmark.ir.body.values import (
    Argument,
    Block,
    Bundle,
    Call,
    Constant,
    Instruction,
    Local,
    Operand,
    Parameter,
    Phi,
    Value,
)

__all__ = [
    "Argument",
    "Block",
    "Body",
    "Bundle",
    "Call",
    "Constant",
    "FlowGraph",
    "Instruction",
    "Local",
    "Operand",
    "Parameter",
    "Phi",
    "Value",
    "build",
]
