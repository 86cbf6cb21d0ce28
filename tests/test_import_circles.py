"""No module of these packages imports itself at run time, through any chain of imports."""

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    """Imports inside functions count. Those under `TYPE_CHECKING` never run, so they do not."""
    return grimp.build_graph("flux", exclude_type_checking_imports=True, cache_dir=None)


@pytest.mark.parametrize("package", ["flux.envelope", "flux.host", "flux.loop"])
def test_a_package_has_no_import_circle(graph, package):
    circles = [
        " -> ".join([module, *chain])
        for module in sorted({package} | graph.find_descendants(package))
        for imported in graph.find_modules_directly_imported_by(module)
        if (chain := graph.find_shortest_chain(imported, module))
    ]
    assert not circles, "\n".join(circles)
