"""What instructions do, and what a bare-metal image does when it is run from reset.

| File | Its job |
| --- | --- |
| `firmware` | The ELF file as a chip is given it: sections, where each is stored, symbols |
| `instructions`, `lifting` | An instruction as a list of simple operations, from Ghidra's SLEIGH |
| `flow` | The instructions that a function can reach, without running it |
| `values`, `memory`, `interpreter` | Running instructions on values that are partly unknown |
| `processors`, `cortex_m`, `vectors` | What SLEIGH leaves out: reset, system registers, exceptions |
| `loops`, `search` | Skipping to the end of a simple loop, and choosing a way through unknown branches |
| `replay`, `run`, `trace` | From the events on that way to a summary, which is all that the rules see |
"""
