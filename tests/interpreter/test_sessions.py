"""What one run of a session leaves for the next."""

ONCE = 'flow f\n  once "setup"\n    append(path: "log", content: "{}")'
STAGED = """
    flow f(n: Number)
      append(path: "log", content: "a")
      kept = n + 1
      checkpoint "halfway"
      append(path: "log", content: "b")
      assert path_exists("fixed")
      kept
"""


def test_once_holds_for_a_session_a_label_and_a_body(project):
    session = project.run(ONCE.format("a"), assume_yes=True).session
    moved = project.run("# A comment\n" + ONCE.format("a"), session=session)
    assert moved.result == "appended 1 byte to log"
    project.run(ONCE.format("b"), session=session, assume_yes=True)
    project.run(ONCE.format("a"), assume_yes=True)
    assert project.read("log") == "aba"


def test_a_once_that_another_run_has_begun_is_not_begun_again(project):
    session = project.run(ONCE.format("a")).session
    second = project.run(ONCE.format("a"), session=session, assume_yes=True)
    assert ("run 1 of this session" in second.error, project.files()) == (True, {})


def test_memo_peek_and_throttle_span_the_session(project):
    source = """
        flow f
          before = peek text
          throttle "reads", max: 1, per: 1h
            memo text = read("a")
          [before, text]
    """
    project.write("a", "first")
    first = project.run(source)
    project.write("a", "second")
    assert first.result == [None, "first"]
    assert project.run(source, session=first.session).result == ["first", "first"]
    limited = 'flow f\n  throttle "reads", max: 1, per: 1h\n    now()'
    assert "throttle 'reads'" in project.run(limited, session=first.session).error
    assert project.run(limited).status == "done"


def test_an_unfinished_flow_starts_again_at_its_checkpoint(project):
    def again(n, session):
        return project.run(STAGED, {"n": n}, session=session, assume_yes=True)

    session = again(1, None).session
    assert again(1, session).status == "failed"
    project.write("fixed", "")
    assert (again(1, session).result, project.read("log")) == (2, "abbb")
    assert (again(1, session).result, project.read("log")) == (2, "abbbab")
