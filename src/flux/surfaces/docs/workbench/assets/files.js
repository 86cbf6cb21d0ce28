// The scratch folder, with what runs have made or changed listed first.
import { get } from "./api.js";
import { fill, html } from "./dom.js";

export function createFiles() {
  const element = html("div", { class: "files" });
  let latest = 0;

  function entry({ path, size, state }, open) {
    const content = html("pre");
    async function toggle({ target }) {
      if (!target.open) return;
      const { text, error } = await get(`api/file?path=${encodeURIComponent(path)}`);
      fill(content, text ?? error);
    }
    const tag = state !== "fixture" && html("span", { class: "tag ask" }, state);
    const summary = html("summary", {}, html("code", {}, path), tag, html("small", {}, `${size} B`));
    return html("details", { toggle, open, "data-path": path }, summary, content);
  }

  async function refresh() {
    const mine = ++latest;
    const { files, error } = await get("api/files");
    if (mine !== latest) return;
    const open = new Set([...element.querySelectorAll("[open]")].map((each) => each.dataset.path));
    const sorted = files?.toSorted((a, b) => (a.state === "fixture") - (b.state === "fixture"));
    fill(element, error ?? sorted.map((file) => entry(file, open.has(file.path))));
  }

  return { element, refresh };
}
