// Lays a flow out as a flowchart. A figure hangs from the origin and leaves at (0, height).
import { svg } from "./dom.js";

const CHARACTER = 7.25; // The advance of 12px monospace, so that nothing need be measured.
const LONGEST = 36;
const GAP = 22;

const clipped = (text, most = LONGEST) => {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
};
const widest = (figures) => Math.max(0, ...figures.map(({ width }) => width));
const at = (x, y, { parts }) => svg("g", { transform: `translate(${x} ${y})` }, parts);
const line = (d, kind = "") => svg("path", { class: `edge ${kind}`, d });
const tip = (x, y) => svg("path", { class: "tip", d: `M${x - 3.5} ${y - 6}h7l-3.5 6z` });
const caption = (x, y, text) => svg("text", { class: "caption", x, y }, clipped(text, 18));

/** Down, across and down again, with rounded corners. */
function elbow(fromX, fromY, toX, toY, turnY) {
  const r = Math.min(6, Math.abs(toX - fromX) / 2);
  const dx = Math.sign(toX - fromX) * r;
  return line(`M${fromX} ${fromY}V${turnY - r}q0 ${r} ${dx} ${r}H${toX - dx}q${dx} 0 ${dx} ${r}V${toY}`);
}

function box(node, dress) {
  const label = clipped(node.label);
  const effects = [...new Set(node.calls.flatMap((call) => call.effects))];
  const decisions = node.calls.map((call) => call.decision);
  const verdict = decisions.includes("deny") ? ["denied"] : decisions.includes("ask") ? ["asks"] : [];
  const marks = clipped([...effects, ...verdict].join(" · "));
  const width = Math.max(label.length, marks.length) * CHARACTER + 24;
  const height = marks ? 44 : 30;
  const tone = effects.some((effect) => effect !== "read") ? "acts" : effects.length ? "reads" : "";
  const shape = node.arms.length ? "control" : "";
  const rules = node.calls.map(({ op, decision, rule }) => `${op}: ${decision} (${rule})`);
  const element = svg(
    "g",
    { class: `node ${tone} ${shape}` },
    svg("title", {}, [node.label, ...rules].join("\n")),
    svg("rect", { x: -width / 2, width, height, rx: shape || node.kind === "return" ? 15 : 5 }),
    svg("text", { y: 19 }, label),
    marks && svg("text", { class: "marks", y: 35 }, marks),
  );
  dress(element, node);
  return { width, height, parts: [element], entered: true, returns: node.kind === "return" };
}

function stack(figures) {
  const parts = [];
  let height = 0;
  figures.forEach((figure, index) => {
    if (index) {
      if (!figures[index - 1].returns) {
        parts.push(line(`M0 ${height}v${GAP}`), figure.entered && tip(0, height + GAP));
      }
      height += GAP;
    }
    parts.push(at(0, height, figure));
    height += figure.height;
  });
  const [entered, returns] = [figures[0]?.entered, figures.at(-1)?.returns];
  return { width: widest(figures), height, parts, entered, returns };
}

/** Arms side by side. Those of a parallel block hang between two bars. */
function fork(head, arms, together) {
  const widths = arms.map((arm) => Math.max(arm.width, clipped(arm.label, 18).length * 13 + 12) + 14);
  const width = widths.reduce((sum, each) => sum + each);
  const top = head.height + 44;
  const bottom = top + Math.max(...arms.map((arm) => arm.height)) + 14;
  const parts = [head.parts];
  let left = -width / 2;
  const middles = widths.map((each) => (left += each) - each / 2);
  arms.forEach((arm, index) => {
    const x = middles[index];
    parts.push(elbow(0, head.height, x, top, head.height + 14), arm.entered && tip(x, top));
    parts.push(caption(x + 7, top - 12, arm.label), at(x, top, arm));
    if (!arm.returns) parts.push(elbow(x, top + arm.height, 0, bottom + 6, bottom));
  });
  for (const y of together ? [head.height + 14, bottom] : []) {
    parts.push(line(`M${middles[0] - 10} ${y}H${middles.at(-1) + 10}`, "bar"));
  }
  const returns = arms.every((arm) => arm.returns);
  return { width: Math.max(width, head.width), height: bottom + 6, parts, entered: true, returns };
}

function loop(head, body) {
  const inner = stack([head, body]);
  const [side, bottom, middle] = [inner.width / 2 + 18, inner.height + 12, head.height / 2];
  const back = `M0 ${bottom}H${side - 6}q6 0 6 -6V${middle + 6}q0 -6 -6 -6H${head.width / 2}`;
  const parts = [
    inner.parts,
    line(`M0 ${inner.height}V${bottom}`),
    line(back, "back"),
    svg("path", { class: "tip", d: `M${head.width / 2} ${middle}l6 -3.5v7z` }),
  ];
  return { width: side * 2, height: bottom, parts, entered: true };
}

/** A block that only bounds or guards its body is a frame around it. */
function frame(head, body) {
  const inner = stack([head, body]);
  const [width, height, y] = [inner.width + 20, inner.height + 10, head.height / 2];
  const border = svg("rect", { class: "frame", x: -width / 2, y, width, height: height - y, rx: 8 });
  const exit = !inner.returns && line(`M0 ${inner.height}V${height}`);
  return { ...inner, width, height, parts: [border, inner.parts, exit] };
}

function labelled(arm) {
  if (!arm.label) return arm;
  return stack([{ width: 0, height: 0, parts: [caption(7, 4, arm.label)] }, arm]);
}

function statement(node, dress) {
  const head = box(node, dress);
  if (!node.arms.length) return head;
  const arms = node.arms.map(({ label, body }) => ({ ...diagram(body, dress), label }));
  if (node.layout === "parallel" && arms.length > 1) return fork(head, arms, true);
  if (node.layout === "choice") {
    return fork(head, arms.length > 1 ? arms : [...arms, { ...stack([]), label: "" }], false);
  }
  const body = stack(arms.map(labelled));
  return ["loop", "parallel"].includes(node.layout) ? loop(head, body) : frame(head, body);
}

/** `dress(element, node)` is called with the box of each statement. */
export const diagram = (nodes, dress) => stack(nodes.map((node) => statement(node, dress)));
