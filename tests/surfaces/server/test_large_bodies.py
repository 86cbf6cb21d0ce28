"""A body may be large for a file's sake, but may not hold so many values that others wait."""

from flux.http.bodies import MOST_VALUES
from tests.support.serving import started


def test_a_body_of_too_many_values_is_refused_and_text_is_not_counted(project):
    project.write(".flux/flows/size.flux", "flow size(items: Any)\n  return len(items)")
    with started(project, "serve", "--bind", "127.0.0.1:0", "-m", "mock", "--no-auth") as server:

        def post(items):
            return server.http.post("/flows/size", json={"inputs": {"items": items}})

        for item in ({"a": 1}, 0, "\\", '"'):
            reply = post([item] * MOST_VALUES)
            assert (reply.status_code, "50,000 JSON values" in reply.text) == (413, True)
        assert project.store.runs() == []
        for items in ('{"a": [1, "\\"]},' * MOST_VALUES, [0] * (MOST_VALUES - 3)):
            assert post(items).json()["result"] == len(items)
