"""What instructions do, and what a bare-metal image does when it is run from reset.

| File | Its job |
| --- | --- |
| `firmware`, `sections` | The ELF file as a chip is given it: sections, where each is stored, symbols |
| `instructions`, `lifting` | An instruction as a list of simple operations, from Ghidra's SLEIGH |
| `flow` | The instructions that a function can reach, without running it |
| `values`, `memory`, `interpreter` | Running instructions on values that are partly unknown |
| `processor`, `processors` | What SLEIGH leaves out: reset, system registers, exceptions |
| `cortex_m`, `vectors`, `arm`, `riscv`, `avr` | That, for each architecture |
| `loops`, `search` | Skipping to the end of a simple loop, and choosing a way through unknown branches |
| `sweeps`, `replay`, `run` | From the events on that way to a summary |
| `trace`, `cached` | That summary, which is all that the rules see |
"""
