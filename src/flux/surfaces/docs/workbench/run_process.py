"""One run, in a process of its own. Orders come in and events go out, as lines of JSON.

The first order is the job. Each later one is an answer, or is empty and cancels the run.
"""

import asyncio
import os
import resource
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import Struct

from flux.envelope.services import Event
from flux.exceptions import UserError
from flux.host.answers import NO_VALUE, answer_of, unfinished
from flux.host.cancel import cancel
from flux.host.kinds import Turn
from flux.host.run import Outcome, Run, outcome_of
from flux.journal import records as r
from flux.journal.cancel import cancel_unfinished
from flux.journal.journal import unanswered
from flux.journal.views.by_step import in_step_records, step_of
from flux.lang.entries import entry_of
from flux.offload import use_no_helpers
from flux.present import summaries
from flux.present.timeline import Timeline
from flux.surfaces.docs.workbench.graph import RUNNABLE, Graph, likeliest
from flux.surfaces.docs.workbench.limits import MIB, Limits
from flux.surfaces.docs.workbench.sandbox import CALLER, FILE, ScratchHost
from flux.values import Object, to_json, to_text

_STATES = {"✓": "done", "…": "running", "?": "waiting", "·": "withdrawn"}
_LONGEST_DETAIL = 2000


class _Job(Struct, frozen=True):
    folder: str
    limits: Limits
    source: str
    entry: str | None
    inputs: Object


class RunProcess:
    def __init__(self, line: socket.socket) -> None:
        self._line, self._orders = line, line.makefile("rb")
        self._send(os.getpid())
        self._job = msgspec.json.decode(self._orders.readline(), type=_Job)
        self._steps: dict[str, list[r.Record]] = {}
        self._began = r.now_ms()

    def main(self) -> NoReturn:
        limits = self._job.limits
        signal.signal(signal.SIGXCPU, lambda *_: self._stop("cpu"))
        use_no_helpers()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (limits.cpu_seconds, limits.cpu_seconds + 1))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limits.scratch_mib * MIB,) * 2)
        with suppress(ValueError):  # macOS has no such limit.
            resource.setrlimit(resource.RLIMIT_AS, (limits.memory_mib * MIB,) * 2)
        try:
            # The loop is never closed: that starts a thread, for which no memory may be left.
            outcome = asyncio.Runner().run(self._run())
        except UserError as error:
            outcome = Outcome(None, "failed", error=str(error))
        except MemoryError:
            outcome = Outcome(None, "stopped", error=limits.reached("memory"))
        self._end(outcome)

    async def _run(self) -> Outcome:
        host = ScratchHost(Path(self._job.folder), self._job.limits, self._note)
        orders, loop = asyncio.Queue[Object](), asyncio.get_running_loop()

        def listen() -> None:
            with suppress(ConnectionError, RuntimeError):  # The server has gone, or the loop has.
                for line in self._orders:
                    loop.call_soon_threadsafe(orders.put_nowait, msgspec.json.decode(line))
                os._exit(0)

        threading.Thread(target=listen, daemon=True).start()
        await host.prepare()
        run = self._start(host)
        session, number = run.journal.session, run.journal.run
        while True:
            # While it runs, nothing waits for an answer, so the only order is to cancel.
            finishing, order = asyncio.create_task(run.execute()), asyncio.create_task(orders.get())
            await asyncio.wait((finishing, order), return_when=asyncio.FIRST_COMPLETED)
            if order.done():
                finishing.cancel()
                await asyncio.wait([finishing])
                break
            order.cancel()
            if (outcome := finishing.result()).status in r.ENDED:
                return outcome
            requests = [self._request(asked) for asked in unanswered(run.journal.records)]
            self._send({"type": "pending", "requests": requests})
            if (resumed := await self._answered(host, session, orders)) is None:
                break
            run = resumed
        why = "cancelled while it waited"
        await cancel(host, session, number, why)
        # Nobody is left to answer a clean-up.
        cancel_unfinished(host.store, session, number, host.caller, why)
        return outcome_of(session, number, host.store.records(session, number))

    def _start(self, host: ScratchHost) -> Run:
        job = self._job
        program = host.load(job.source, FILE)
        usual = likeliest(program)
        flow = entry_of(program, job.entry or (usual.name if usual else None), RUNNABLE)
        self._graph = Graph(flow)
        if flow.kind == "flow":
            return host.start_flow(program, job.inputs, entry=flow.name)
        if not isinstance(prompt := job.inputs.get("input"), str) or not prompt.strip():
            raise UserError("an agent_loop needs the input 'input', which is its prompt")
        return host.start(Turn(), program, flow, job.inputs)

    async def _answered(
        self, host: ScratchHost, session: str, orders: asyncio.Queue[Object]
    ) -> Run | None:
        """The run, once it has an answer that fits. None if it is cancelled first."""
        while order := await orders.get():
            try:
                approve, reason = order.get("approve"), order.get("reason")
                value = order.get("value", NO_VALUE)
                if not (answer := answer_of(CALLER, approve=approve, reason=reason, value=value)):
                    raise UserError("give an answer: approve or value")
                run = host.resume(unfinished(host.store, session), answer, step=order["step"])
            except UserError as error:
                self._send({"type": "reply", "error": str(error)})
            else:
                self._send({"type": "pending", "requests": []})
                self._send({"type": "reply"})
                return run
        return None

    def _note(self, event: Event) -> None:
        if not (
            isinstance(event, r.Record) and in_step_records(event) and (step := step_of(event))
        ):
            return
        records = self._steps.setdefault(step, [])
        records.append(event)
        if len(self._steps) > self._job.limits.steps:
            self._stop("steps")
        timeline = Timeline(0, "running", records)
        if timeline.is_routine(step):
            return
        mark, text = timeline.outcome(step)
        self._send(
            {
                "type": "row",
                "step": step,
                "node": self._graph.box_of(step),
                "state": _STATES.get(mark, "failed"),
                "op": next(iter(timeline.steps[step].ops), None),
                "text": text,
                "ms": records[0].at - self._began,
                "detail": timeline.whole(step, _LONGEST_DETAIL),
            }
        )

    def _request(self, asked: r.Asked) -> Object:
        request = {"step": asked.step, "node": self._graph.box_of(asked.step)}
        match asked.request:
            case r.Approval(actions):
                shown = [
                    {"op": a.op, "text": summaries.call(a.op, a.input)}
                    | {"risk": a.risk, "rule": a.rule, "diff": a.diff}
                    for a in actions
                ]
                return request | {"kind": "approval", "actions": shown}
            case r.Question({"question": source} | source, schema):
                return request | {"kind": "question", "text": to_text(source), "schema": schema}
        raise UserError(f"the effect at {asked.step} is in doubt")

    def _stop(self, limit: str) -> NoReturn:
        """Not by an exception, which a flow could catch."""
        self._end(Outcome(None, "stopped", error=self._job.limits.reached(limit)))

    def _end(self, outcome: Outcome) -> NoReturn:
        ending = {"status": outcome.status, "result": outcome.result, "error": outcome.error}
        self._send({"type": "outcome", **ending})
        os._exit(0)

    def _send(self, event: object) -> None:
        self._line.sendall(to_json(event).encode() + b"\n")
