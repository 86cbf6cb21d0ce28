// Shows the diagram, lights its nodes as steps run, and leads from a node to its source.
import { diagram } from "./diagram.js";
import { fill, html, note, svg } from "./dom.js";

// A node in a loop has many steps, and shows the first of these states that any of them is in.
const URGENCY = ["waiting", "running", "failed", "done"];

export function createGraph(reveal) {
  const element = html("div", { class: "graph" });
  const boxes = new Map();

  function dress(box, node) {
    boxes.set(node.id, box);
    box.setAttribute("role", "button");
    box.setAttribute("tabindex", 0);
    box.setAttribute("aria-label", `Line ${node.line}: ${node.label}`);
    box.addEventListener("click", () => reveal(node));
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      reveal(node);
    });
  }

  return {
    element,
    /** With no nodes, as while the source has errors, the last drawing stays and is dimmed. */
    draw(nodes, { keep }) {
      element.classList.toggle("stale", !nodes && keep);
      if (!nodes && keep) return;
      boxes.clear();
      if (!nodes) return fill(element, note("There is no flow to draw."));
      const figure = diagram(nodes, dress);
      const [width, height] = [figure.width + 8, figure.height + 8];
      const drawing = svg("svg", { width, viewBox: `${-width / 2} -4 ${width} ${height}` }, figure.parts);
      drawing.style.minWidth = `${width * 0.7}px`;
      fill(element, drawing);
      element.scrollLeft = (element.scrollWidth - element.clientWidth) / 2;
    },
    light(steps) {
      const seen = new Set(steps.map(({ node, state }) => `${node} ${state}`));
      for (const [id, box] of boxes) {
        box.dataset.state = URGENCY.find((state) => seen.has(`${id} ${state}`)) ?? "";
      }
    },
  };
}
