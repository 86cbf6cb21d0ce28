// The workbench's own page, where the address names the example: #example=tour:3.
import { fill, html } from "./dom.js";
import { mount } from "./workbench.js";

const FIRST = "rust-files";
const picker = document.getElementById("example");
const origin = document.getElementById("origin");
const named = () => new URLSearchParams(location.hash.slice(1)).get("example") ?? FIRST;
const { examples, open } = await mount(document.getElementById("workbench"), { example: named() });

function showChoice() {
  const example = Object.hasOwn(examples, named()) && examples[named()];
  picker.value = named();
  if (!example) fill(origin, `There is no example “${named()}”.`);
  else fill(origin, example.page && html("a", { href: `${example.page}.html` }, "Read about it"));
  return example;
}

const groups = Map.groupBy(Object.keys(examples), (id) => (id.includes(":") ? id.split(":")[0] : "examples"));
const option = (id) => html("option", { value: id }, examples[id].title);
fill(picker, [...groups].map(([label, ids]) => html("optgroup", { label }, ids.map(option))));
showChoice();

picker.addEventListener("change", () => (location.hash = `example=${picker.value}`));
addEventListener("hashchange", () => {
  const example = showChoice();
  if (example) open(named(), example.source);
});
