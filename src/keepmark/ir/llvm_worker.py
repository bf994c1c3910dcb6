"""Run as a script by `llvm.py`: answers each pickled request on standard input with LLVM's result."""

import os
import pickle
import sys


def answer(request: str, data: bytes) -> bytes:
    import llvmlite.binding as llvm

    context = llvm.create_context()  # or one module's type names would push aside the next's
    if request == "disassemble":
        module = llvm.parse_bitcode(data, context)
    else:
        module = llvm.parse_assembly(data.decode("ascii"), context)
    if request in ("verify", "assemble"):
        module.verify()
    if request == "verify":
        return b""
    return bytes(module.as_bitcode()) if request == "assemble" else str(module).encode("utf-8")


def main() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for request, data in pickle.load(sys.stdin.buffer):
        try:
            result: bytes | str = answer(request, data)
        except (RuntimeError, UnicodeError, MemoryError) as error:
            result = str(error) or type(error).__name__
        os.write(2, b"\0")  # ends what LLVM has said about this request
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
