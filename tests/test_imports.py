"""No module imports itself through others. Imports in functions and for type checking count too."""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_import_cycle():
    graph = grimp.build_graph("keepmark", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) - {name} for name in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules  # a CycleError names the cycle
