"""The envelope's modules can be read in order: none imports one that imports it back."""

from graphlib import TopologicalSorter

import grimp


def test_the_envelope_has_no_import_circle_at_run_time():
    graph = grimp.build_graph("flux", exclude_type_checking_imports=True, cache_dir=None)
    modules = graph.find_descendants("flux.envelope")
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    order = list(TopologicalSorter(imports).static_order())  # Raises `CycleError`, naming one.
    assert order.index("flux.envelope.gate") < order.index("flux.envelope.dispatcher")
