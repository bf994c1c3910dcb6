"""Passes: small objects that each change a module in one way."""

from keepmark.ir.passes.protocol import Pass, Remark, Report, run_passes
from keepmark.ir.passes.registry import PASSES, parse_passes

__all__ = ["PASSES", "Pass", "Remark", "Report", "parse_passes", "run_passes"]
