// An edit to an example lasts as long as the tab, and the example is always one click away.
import { button } from "./dom.js";

/** `load(source)` puts a source into the editor. */
export function createDraft(load) {
  const revert = button("Revert", () => load(original), { hidden: true, title: "Back to the example" });
  let key, original;

  // A browser that blocks storage throws, and then an edit lasts for the page.
  return {
    element: revert,
    open(name, source) {
      [key, original] = [`flux-draft ${location.pathname} ${name}`, source];
      try {
        source = sessionStorage.getItem(key) ?? source;
      } catch {}
      load(source);
    },
    keep(source) {
      revert.hidden = source === original;
      try {
        if (source === original) sessionStorage.removeItem(key);
        else sessionStorage.setItem(key, source);
      } catch {}
    },
  };
}
