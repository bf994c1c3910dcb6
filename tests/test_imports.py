"""No module imports itself through others. Imports in functions and for type checking count too."""

import sys
from graphlib import TopologicalSorter

import grimp


def test_there_is_no_import_cycle():
    graph = grimp.build_graph("keepmark", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) - {name} for name in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules  # a CycleError names the cycle


def test_only_watching_needs_a_posix_host(project):
    """Each module is imported while those that Windows lacks cannot be."""
    names = grimp.build_graph("keepmark", cache_dir=None).modules - {"keepmark.__main__"}
    script = f"""
        import importlib, subprocess, sys
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios", "pty"]))
        for name in {sorted(name for name in names if not name.startswith("keepmark.watch"))}:
            importlib.import_module(name)
    """
    project.write({"imports.py": script}).run([sys.executable, "imports.py"])
