"""How deep the stack can get, worked out from machine code without running it.

| File | Its job |
| --- | --- |
| `conventions` | Which registers each architecture passes arguments in, and which a call preserves |
| `code`, `decoding` | The image's functions and instructions, and the memory that cannot change |
| `terms`, `state`, `effects` | Values in terms of what a function was given, and what an instruction does |
| `targets` | The addresses that a term can stand for: switches, tables and arguments |
| `rivals` | The other tables that an unchecked index may lead into |
| `outline` | Where a function's paths meet, and which flags it needs |
| `strays` | Code that no branch leads to, such as landing pads |
| `frames` | One function's frame and calls, from following its stack pointer along every path |
| `pointers`, `depths` | The call graph, and the deepest path through it |
| `entries` | Where the stack starts: reset, handlers and tasks |

Whatever is not known becomes a `Gap`, and a figure is a bound only if no gap lies beneath it.
"""
