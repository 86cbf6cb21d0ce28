// Puts the workbench together. With no executor it is an editor alone, and says why.
import { get, post } from "./api.js";
import { button, fill, html, note } from "./dom.js";
import { createDraft } from "./draft.js";
import { createEditor } from "./editor.js";
import { createFiles } from "./files.js";
import { footprintOf } from "./footprint.js";
import { createGraph } from "./graph.js";
import { createInputs } from "./inputs.js";
import { createRun } from "./run.js";

const TYPING_PAUSE_MS = 150;
const NO_FLOW = "There is nothing to run here: the workbench runs only a flow or an agent_loop.";
const CANNOT_RUN = {
  none: "This copy of the manual has no executor, so you can edit here but not run. To check and run flows, start flux docs on your own machine.",
  locked: "This browser has not been let in, so you can edit here but not run. Open the address that flux docs printed. It works once: restart flux docs for a new one.",
};

const pane = (name, title, tools, ...body) =>
  html(
    "section",
    { class: `pane ${name}-pane`, "aria-label": title },
    html("header", {}, html("h2", {}, title), tools),
    html("div", { class: "body" }, body),
  );

function editorAlone(root, draft, state) {
  const editor = createEditor(root, { changed: draft.keep, commands: {} });
  const why = html("p", { class: "notice" }, CANNOT_RUN[state] ?? CANNOT_RUN.none);
  const tools = [draft.element, button("Run", null, { disabled: true })];
  return { panes: pane("source", "Source", tools, why, editor.element), load: editor.replace };
}

function fullBench(root, draft) {
  const editor = createEditor(root, {
    changed(source) {
      draft.keep(source);
      clearTimeout(timer);
      timer = setTimeout(check, TYPING_PAUSE_MS);
    },
    complete: (source, offset) => post("api/complete", { source, offset }),
    commands: { "Mod-Enter": start, "Shift-Alt-f": format },
  });
  const [graph, inputs, files] = [createGraph(editor.reveal), createInputs(), createFiles()];
  const run = createRun(showProgress);
  const problems = html("div", { class: "problems", "aria-live": "polite" });
  const [footprint, idle, refusals, limits] = [html("div"), html("div"), html("div"), html("div"), note("")];
  const entries = html("select", { "aria-label": "Flow", hidden: true, change: check });
  const runButton = button("Run", start, { class: "primary", title: "Ctrl+Enter" });
  const cancelButton = button("Cancel", run.cancel, { disabled: true });
  let timer;
  let drawn = null;

  function showProgress() {
    cancelButton.disabled = !run.isLive();
    graph.light(drawn ? run.stepsOf(drawn) : []);
  }

  function showProblems(diagnostics, error) {
    const problem = (found) =>
      button(`Line ${found.line}: ${found.message}`, () => editor.reveal(found), { class: found.severity });
    fill(problems, error && html("p", { class: "error" }, error), diagnostics.map(problem));
  }

  function showFlow(source, { flows, entry, unavailable, ...found }) {
    graph.draw(found.graph, { keep: Boolean(drawn) });
    footprint.classList.toggle("stale", !found.graph);
    const flow = flows.find(({ name }) => name === entry);
    // A source with an error may only seem to have no flow, and its problems say more.
    runButton.disabled = !flow?.runnable && !found.diagnostics.some(({ severity }) => severity === "error");
    fill(idle, runButton.disabled && html("p", { class: "notice" }, NO_FLOW));
    if (!found.graph && drawn) return;
    drawn = found.graph && { source, entry };
    fill(entries, flows.map(({ name }) => html("option", { selected: name === entry }, name)));
    entries.hidden = flows.length < 2;
    inputs.show(flow?.parameters ?? []);
    fill(footprint, found.footprint && footprintOf(found.footprint, unavailable));
    const refusal = `The workbench will refuse ${unavailable.join(", ")}.`;
    fill(refusals, unavailable.length && html("p", { class: "notice" }, refusal));
  }

  async function check() {
    clearTimeout(timer);
    const [source, entry] = [editor.source(), entries.value || null];
    const found = await post("api/check", { source, entry });
    if (source !== editor.source()) return;
    editor.mark(found.diagnostics ?? []);
    showProblems(found.diagnostics ?? [], found.error);
    if (!found.error) showFlow(source, found);
    showProgress();
  }

  async function format() {
    const before = editor.source();
    const { source, error } = await post("api/format", { source: before });
    if (error) showProblems([], error);
    else if (editor.source() === before) editor.replace(source, { keepCursor: true });
  }

  async function start() {
    await check(); // The form may be a keystroke behind the source.
    if (runButton.disabled) return;
    await run.start({ source: editor.source(), entry: entries.value || null, inputs: inputs.values() });
    await files.refresh();
  }

  async function reset() {
    await post("api/reset");
    await files.refresh();
  }

  function load(source) {
    drawn = null;
    run.clear();
    fill(entries);
    editor.replace(source);
    return check();
  }

  files.refresh();
  get("api/limits").then((found) => found.limits && fill(limits, `Limits: ${found.limits.join("; ")}.`));
  const formatButton = button("Format", format, { title: "Shift+Alt+F" });
  const panes = [
    pane("source", "Source", [draft.element, formatButton], editor.element, problems),
    pane("run", "Run", [cancelButton, runButton], idle, refusals, inputs.element, run.element),
    pane("graph", "Graph", entries, graph.element),
    pane("footprint", "Footprint", null, footprint),
    pane("files", "Scratch folder", button("Reset", reset), files.element, limits),
  ];
  return { panes, load };
}

/**
 * Fills `element`, which sets the height, with a workbench on an `example` of the manual or on a
 * `source`. `compact` leaves out the footprint and the files. Resolves to `{examples, open}`.
 */
export async function mount(element, { example, source, compact = false } = {}) {
  const root = element.attachShadow({ mode: "open" });
  const href = new URL("workbench.css", import.meta.url);
  const styled = new Promise((load) => root.append(html("link", { rel: "stylesheet", href, load })));
  const [{ state }, examples] = await Promise.all([get("executor.json"), get("examples.json"), styled]);
  const draft = createDraft((text) => load(text));
  const { panes, load } = state === "open" ? fullBench(root, draft) : editorAlone(root, draft, state);
  // A key typed into a field is not for the page around it, which may be a slide.
  const keydown = (event) =>
    event.key !== "Escape" && event.target.closest(".cm-editor, input, textarea, select") && event.stopPropagation();
  const shape = state !== "open" ? "alone" : compact ? "compact" : "full";
  root.append(html("div", { class: `bench ${shape}`, keydown }, panes));
  draft.open(example ?? source, source ?? examples[example]?.source ?? "");
  return { examples, open: draft.open };
}
