// The source editor. It lives in a shadow root, whose constructed styles a strict CSP allows.
import * as cm from "./codemirror.min.js";
import { language } from "./language.js";

function completionBy(complete) {
  async function source(context) {
    if (!context.explicit && !context.matchBefore(/[\w.-]$/)) return null;
    const { from, items } = await complete(context.state.doc.toString(), context.pos);
    if (!items) return null;
    return { from, options: items.map(({ label, detail }) => ({ label, detail })), validFor: /^\w*$/ };
  }
  // Tab accepts. Enter is left to end the line, which in Flux often ends on a bare name.
  const keys = cm.completionKeymap.filter(({ key }) => key !== "Enter");
  return [
    cm.autocompletion({ override: [source], icons: false, defaultKeymap: false, interactionDelay: 0 }),
    cm.keymap.of([...keys, { key: "Tab", run: cm.acceptCompletion }]),
  ];
}

/** `commands` maps a key to a function. Without `complete`, nothing is suggested. */
export function createEditor(root, { changed, complete, commands }) {
  const shortcuts = Object.entries(commands).map(([key, act]) => ({ key, run: () => (act(), true) }));
  const view = new cm.EditorView({
    root,
    extensions: [
      language,
      complete ? completionBy(complete) : [],
      cm.keymap.of([...shortcuts, ...cm.closeBracketsKeymap, ...cm.defaultKeymap]),
      cm.keymap.of([...cm.historyKeymap, cm.indentWithTab]),
      cm.lineNumbers(),
      cm.history(),
      cm.closeBrackets(),
      cm.bracketMatching(),
      cm.EditorView.lineWrapping,
      cm.EditorView.contentAttributes.of({ "aria-label": "Flux source" }),
      cm.EditorView.updateListener.of((update) => update.docChanged && changed(update.state.doc.toString())),
    ],
  });
  const within = (position) => Math.min(position, view.state.doc.length);

  return {
    element: view.dom,
    source: () => view.state.doc.toString(),
    /** An edit like any other, so undo brings back what it replaced. */
    replace(source, { keepCursor = false } = {}) {
      const insert = view.state.toText(source);
      const anchor = keepCursor ? Math.min(view.state.selection.main.head, insert.length) : 0;
      const changes = { from: 0, to: view.state.doc.length, insert };
      view.dispatch({ changes, selection: { anchor } });
    },
    mark: (diagnostics) => view.dispatch(cm.setDiagnostics(view.state, diagnostics)),
    reveal({ from, to }) {
      view.dispatch({ selection: { anchor: within(from), head: within(to) }, scrollIntoView: true });
      view.focus();
    },
  };
}
