"""Scripts that stand in for a compiler or a linker."""

from keepmark.watch.tools import SIGNATURES


def write_spy(project, name, script):
    """keepmark takes this for the real tool, since its file ends with the text that it knows GCC by."""
    project.write({name: script})
    with open(project.path / name, "ab") as stream:
        stream.write(f"\nexit\n{SIGNATURES[0]}\0".encode())
    (project.path / name).chmod(0o755)
    return project
