"""The peers' durable steps. Their own Python runs this file, which prints its figures as JSON.

Only the steps are timed: imports, opening the store and building the workflow are not.
"""

import json
import os
import sqlite3
import sys
import threading
import time
from contextlib import closing
from typing import TypedDict


class Count(TypedDict):
    count: int


def langgraph_steps(database: str, steps: int) -> dict[str, object]:
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    builder = StateGraph(Count)
    builder.add_node("step", lambda state: {"count": state["count"] + 1})
    builder.add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: END if state["count"] == steps else "step")
    settings = {"configurable": {"thread_id": "benchmark"}, "recursion_limit": steps + 1}
    with SqliteSaver.from_conn_string(database) as saver:
        saver.setup()
        graph = builder.compile(checkpointer=saver)
        since = time.perf_counter()
        # By default the next step does not wait for the checkpoint.
        state = graph.invoke({"count": 0}, settings, durability="sync")
        seconds = time.perf_counter() - since
        return {"seconds": seconds, "count": state["count"], "sync": _sync_level(saver.conn)}


def dbos_steps(database: str, steps: int) -> dict[str, object]:
    """Leaves its workflow unfinished, so that the next process on this store replays it."""
    from dbos import DBOS

    figures: dict[str, object] = {}
    executed, counted = [], threading.Event()

    @DBOS.step()
    def step(count: int) -> int:
        executed.append(count)
        return count + 1

    @DBOS.workflow()
    def workflow() -> None:
        since, count = time.perf_counter(), 0
        for _ in range(steps):
            count = step(count)
        figures.update(seconds=time.perf_counter() - since, count=count, executed=len(executed))
        counted.set()
        threading.Event().wait()

    is_new = not os.path.exists(database)
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    settings = {"name": "benchmark", "application_version": "1", "enable_otlp": False}
    dbos = DBOS(config={**settings, "system_database_url": f"sqlite:///{database}"})
    DBOS.launch()  # Recovers an unfinished workflow.
    if is_new:
        DBOS.start_workflow(workflow)
    counted.wait(120)
    with dbos._sys_db.engine.connect() as pooled:
        return {**figures, "sync": _sync_level(pooled.connection.driver_connection)}


def _sync_level(connection: sqlite3.Connection) -> str:
    """The level belongs to a connection, so this must be the peer's own."""
    (mode,) = connection.execute("PRAGMA journal_mode").fetchone()
    (level,) = connection.execute("PRAGMA synchronous").fetchone()
    return f"{mode.upper()}, {('OFF', 'NORMAL', 'FULL', 'EXTRA')[level]}"


if __name__ == "__main__":
    peer, database, steps = sys.argv[1:]
    measure = {"langgraph": langgraph_steps, "dbos": dbos_steps}[peer]
    print(json.dumps(measure(database, int(steps))), flush=True)
    os._exit(0)  # As a crash would, without waiting for the workflow's thread.
