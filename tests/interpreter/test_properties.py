from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import pytest

from flux.host.entrypoints import signatures
from flux.journal.records import ENDED, Closed, Finished, Started
from flux.journal.stores.memory import MemoryStore
from flux.lang.cost_analysis.walk import footprint
from tests.support.crashes import Crashing
from tests.support.programs import INPUTS, LONGEST_LIST, generate
from tests.support.project import Project


def scratch(tmp_path):
    project = Project(Path(mkdtemp(dir=tmp_path)))
    project.store = MemoryStore()
    return project


def dispatches(project, session):
    """All but the calls that a budget refused."""
    started = {record.step for record in project.records(session, Started)}
    return started | {
        record.step
        for record in project.records(session, Finished)
        if not (record.error and record.error.kind == "limit")
    }


def ending(project, session):
    closed = project.records(session, Closed)[-1]
    return closed.status, closed.result, closed.error, project.files()


@pytest.mark.parametrize("seed", range(40))
def test_a_run_makes_no_more_calls_than_its_footprint_said(tmp_path, seed):
    source, project = generate(seed), scratch(tmp_path)
    host = project.host()
    program = host.load(source, "test.flux")
    found = footprint(program, program.declarations[0], signatures(host.operations), None, {})
    sizes = {quantity.name: LONGEST_LIST for quantity in found.dispatches.quantities}
    most = found.dispatches.evaluate(sizes | {"len(xs)": len(INPUTS["xs"]), "n": INPUTS["n"]})

    session = project.run(source, INPUTS, assume_yes=True).session

    assert len(dispatches(project, session)) <= most, source
    done = {record.op for record in project.records(session, Finished) if not record.error}
    assert done <= {use.op for use in found.uses}, source


@pytest.mark.parametrize("seed", range(6))
def test_a_run_stopped_after_any_record_resumes_to_the_same_end(tmp_path, seed):
    source, whole = generate(seed, depth=2), scratch(tmp_path)
    expected = ending(whole, whole.run(source, INPUTS, assume_yes=True).session)
    for at in count():
        project = scratch(tmp_path)
        store = Crashing(project.store, at, after=True)
        session = project.run(source, INPUTS, store=store, assume_yes=True).session
        if not store.crashed:
            break
        if project.store.runs()[0].status not in ENDED:
            project.resume(session, assume_yes=True)
        assert ending(project, session) == expected, f"stopped after record {at} of\n{source}"
    assert at > 0
