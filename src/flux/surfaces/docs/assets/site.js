// The theme, the search and the manual's conveniences. What is found is put in as text only.
// It runs before the body is drawn, so that a page never flashes in the other theme.
(() => {
  "use strict";

  const root = document.documentElement;
  const one = (selector, within = document) => within.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const element = (tag, properties, ...children) => {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  };

  // A browser that blocks storage throws, and then the choice lasts for the page.
  try {
    if (localStorage.fluxTheme) root.dataset.theme = localStorage.fluxTheme;
  } catch {}

  // The address that `flux docs` printed leads here, with the key for the workbench's requests.
  try {
    const key = new URLSearchParams(location.search).get("key");
    if (key) {
      history.replaceState(null, "", location.pathname + location.hash);
      localStorage.fluxKey = key;
    }
  } catch {}

  function switchTheme() {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
    try {
      localStorage.fluxTheme = root.dataset.theme;
    } catch {}
  }

  const SHOWN = 30;
  const literal = (word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

  // The sections that have every word. The exact phrase counts most: in a heading, then as the
  // opening of a section, which is then about it, then anywhere.
  function search(sections, words) {
    const patterns = words.map((word) => new RegExp(literal(word), "gi"));
    const phrase = words.join(" ").toLowerCase();
    const score = ({ page, heading, text }) => {
      const points = patterns.map((pattern) => {
        const count = (within) => within.match(pattern)?.length ?? 0;
        return 8 * Math.sign(count(heading)) + 3 * Math.sign(count(page)) + Math.log2(1 + count(text));
      });
      const [title, at] = [heading.toLowerCase(), text.toLowerCase().indexOf(phrase)];
      const whole = 8 * (title === phrase) + 30 * title.includes(phrase) + 10 * (at === 0) + 20 * (at >= 0);
      return points.includes(0) ? 0 : points.reduce((sum, more) => sum + more, whole);
    };
    return sections
      .map((section) => ({ ...section, score: score(section) }))
      .filter((section) => section.score)
      .sort((a, b) => b.score - a.score);
  }

  function result({ path, page, heading, text }, words, index) {
    const any = new RegExp(`(${words.map(literal).join("|")})`, "i");
    const marked = (line) => line.split(any).map((part, i) => (i % 2 ? element("mark", {}, part) : part));
    const phrase = text.toLowerCase().indexOf(words.join(" ").toLowerCase());
    const found = phrase < 0 ? text.search(any) : phrase;
    const start = found > 50 ? text.lastIndexOf(" ", found - 40) + 1 : 0;
    const end = text.indexOf(" ", start + 150) + 1 || text.length;
    const snippet = `${start ? "…" : ""}${text.slice(start, end)}${end < text.length ? "…" : ""}`;
    return element(
      "a",
      { href: path, role: "option", id: `site-result-${index}`, tabIndex: -1 },
      element("strong", {}, ...marked(page === heading ? page : `${page} › ${heading}`)),
      element("span", {}, ...marked(snippet)),
    );
  }

  function setUpSearch(dialog) {
    const [input, list, status] = dialog.children;
    let sections, loading, chosen = 0;

    function choose(index) {
      const options = [...list.children];
      chosen = (index + options.length) % options.length;
      options.forEach((option, i) => (option.ariaSelected = i === chosen));
      options[chosen]?.scrollIntoView({ block: "nearest" });
      input.setAttribute("aria-activedescendant", options[chosen]?.id ?? "");
    }

    function show() {
      if (!sections) return;
      const words = input.value.split(/\s+/).filter(Boolean);
      const found = words.length ? search(sections, words) : [];
      list.replaceChildren(...found.slice(0, SHOWN).map((section, i) => result(section, words, i)));
      const count = found.length > SHOWN ? `The best ${SHOWN} of ${found.length}` : `${found.length} found`;
      status.textContent = `${words.length ? `${count} · ` : ""}↑ ↓ to choose · Enter to open · Esc to close`;
      choose(0);
    }

    async function load() {
      status.textContent = "Loading the index…";
      try {
        sections = await (await fetch("search.json")).json();
        show();
      } catch {
        status.textContent = "The index could not be loaded. Is the site being served?";
        loading = undefined;
      }
    }

    function open() {
      if (!dialog.open) dialog.showModal();
      input.select();
      loading ??= load();
    }

    one(".site-search").addEventListener("click", open);
    input.addEventListener("input", show);
    input.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.isComposing || !(step || event.key === "Enter")) return;
      event.preventDefault();
      if (step) choose(chosen + step);
      else list.children[chosen]?.click();
    });
    dialog.addEventListener("click", ({ target }) => {
      if (target === dialog || target.closest("a")) dialog.close();
    });
    addEventListener("keydown", (event) => {
      const [target] = event.composedPath();
      const isTyping = target.isContentEditable || target.matches?.("input, textarea, select");
      const wanted = event.ctrlKey || event.metaKey ? event.key === "k" : event.key === "/" && !isTyping;
      if (!wanted || event.defaultPrevented) return;
      event.preventDefault();
      open();
    });
  }

  function addCopyButton(block) {
    const button = element("button", { type: "button", className: "copy", ariaLive: "polite" }, "Copy");
    const code = one("code", block);
    button.addEventListener("click", async () => {
      let text = code.textContent;
      if (block.dataset.language === "console") text = text.match(/(?<=^\$ )(.*\\\n)*.*\n/gm)?.join("") ?? text;
      try {
        await navigator.clipboard.writeText(text);
        button.textContent = "Copied";
      } catch {
        // Plain HTTP has no clipboard off loopback.
        getSelection().selectAllChildren(code);
        button.textContent = "Selected";
      }
      setTimeout(() => (button.textContent = "Copy"), 1500);
    });
    block.append(button);
  }

  function setUpManual(pages) {
    const narrow = matchMedia("(max-width: 52rem)");
    const fold = () => (pages.open = !narrow.matches);
    narrow.addEventListener("change", fold);
    fold();
    pages.scrollTop = (one("[aria-current]", pages)?.offsetTop ?? 0) - pages.clientHeight / 2;

    const links = all(".contents a");
    const isPassed = (link) =>
      document.getElementById(link.getAttribute("href").slice(1)).getBoundingClientRect().top < 120;
    addEventListener("scroll", () => {
      const current = links.findLast(isPassed);
      links.forEach((link) => (link.ariaCurrent = link === current ? "location" : null));
    });
    all(".prose .code").forEach(addCopyButton);
  }

  addEventListener("DOMContentLoaded", () => {
    all(".site-theme").forEach((button) => button.addEventListener("click", switchTheme));
    if (one(".site-finder")) setUpSearch(one(".site-finder"));
    if (one(".manual")) setUpManual(one(".pages"));
    const sections = all(".site-header nav a");
    const here = sections.find((link) => location.pathname === link.pathname) ?? sections[0];
    if (here) here.ariaCurrent = "true";
  });
})();
