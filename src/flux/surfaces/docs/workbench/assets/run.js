// Follows one run at a time: its steps, what it waits for, and how it ends.
import { get, post } from "./api.js";
import { fill, html, note, textOf } from "./dom.js";
import { createRequests } from "./requests.js";

const ENDINGS = { done: "Result", failed: "Failed", denied: "Denied", cancelled: "Cancelled", stopped: "Stopped" };

function outcomeOf({ status, result, error }) {
  const text = status === "done" ? textOf(result) : error;
  return html("div", { class: `outcome ${status}` }, html("h3", {}, ENDINGS[status]), text && html("pre", {}, text));
}

/** `changed()` is called when a run starts, moves on or ends. */
export function createRun(changed) {
  const timeline = html("ol", { class: "timeline", "aria-label": "Timeline" });
  const outcome = html("div", { role: "status" });
  const requests = createRequests((body) => post(`api/runs/${current.id}/answer`, body));
  let current;

  function showRow(row) {
    const details =
      current.steps.get(row.step)?.details ??
      timeline.appendChild(html("li")).appendChild(html("details", {}, html("summary"), html("pre")));
    current.steps.set(row.step, { node: row.node, state: row.state, details });
    details.dataset.state = row.state;
    const dot = html("span", { class: "dot", role: "img", "aria-label": row.state });
    const offset = html("time", { title: "Since the run began" }, `+${(row.ms / 1000).toFixed(1)} s`);
    fill(details.firstChild, dot, html("code", {}, row.text), offset);
    fill(details.lastChild, row.detail || row.text);
  }

  function end(ending) {
    current.id = null;
    requests.show([]);
    fill(outcome, outcomeOf(ending));
  }

  const show = { row: showRow, pending: (event) => requests.show(event.requests), outcome: end };
  const cancel = () => current?.id && post(`api/runs/${current.id}/cancel`);

  function clear() {
    cancel();
    current = { id: null, steps: new Map() };
    requests.show([]);
    fill(timeline);
    fill(outcome, note("Each step of a run appears here, with its input and its result."));
  }

  async function start(order) {
    clear();
    const mine = Object.assign(current, order);
    fill(outcome, note("Running…"));
    const { id, error } = await post("api/runs", order);
    if (mine !== current) return id && post(`api/runs/${id}/cancel`);
    mine.id = id;
    if (error) end({ status: "failed", error });
    changed();
    for (let after = 0; mine.id; ) {
      const news = await get(`api/runs/${id}/events?after=${after}`);
      if (mine !== current) return;
      if (news.error) end({ status: "failed", error: news.error });
      for (const event of news.events ?? []) show[event.type](event);
      after = news.next;
      changed();
    }
  }

  clear();
  return {
    element: html("div", { class: "run" }, requests.element, outcome, timeline),
    start,
    cancel,
    clear,
    isLive: () => Boolean(current.id),
    /** A step names a node of the source that ran, so it says nothing of any other. */
    stepsOf: ({ source, entry }) =>
      source === current.source && entry === current.entry ? [...current.steps.values()] : [],
  };
}
