// Lays out and draws the graph that `graph.rs` describes. A group is laid out by itself, and is
// then one large node among its siblings.
import dagre from "./vendor/dagre.js";

const NODE = { width: 176, height: 48 };
const GROUP = { side: 14, top: 34 };
const GAP = { across: 20, down: 36 };
// dagre takes seconds past these sizes, and a wider row cannot be read.
const MOST_FOR_DAGRE = { nodes: 150, edges: 400, across: 8 };
const WRAP_AT = 3;
const LEAST_SCALE = 0.65;
const layouts = new WeakMap();

function svg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

// Nodes come in topological order, and each edge after those into its source.
function ranks(members, edges) {
  const depth = new Map(members.map((node) => [node, 0]));
  for (const { from, to } of edges) depth.set(to, Math.max(depth.get(to), depth.get(from) + 1));
  return [...Map.groupBy(members, (node) => depth.get(node))].sort(([a], [b]) => a - b).map(([, rank]) => rank);
}

function byDagre(members, edges) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: GAP.across, ranksep: GAP.down });
  for (const node of members) graph.setNode(node.at, node);
  for (const edge of edges) graph.setEdge(edge.from.at, edge.to.at, edge);
  dagre.layout(graph);
  return graph.graph();
}

function inRows(allRanks, edges) {
  const rows = allRanks.flatMap((rank) => [...Map.groupBy(rank, (_, at) => Math.floor(at / WRAP_AT)).values()]);
  const widthOf = (row) => row.reduce((sum, node) => sum + node.width + GAP.across, -GAP.across);
  const width = rows.reduce((most, row) => Math.max(most, widthOf(row)), 0);
  let top = 0;
  for (const row of rows) {
    let left = (width - widthOf(row)) / 2;
    for (const node of row) {
      Object.assign(node, { x: left + node.width / 2, y: top + node.height / 2 });
      left += node.width + GAP.across;
    }
    top += Math.max(...row.map((node) => node.height)) + GAP.down;
  }
  for (const edge of edges) edge.points = [];
  return { width, height: top - GAP.down };
}

function arrange(group) {
  for (const node of group.members) {
    const inside = node.members.length ? arrange(node) : null;
    node.inset = inside && (Math.max(inside.width, NODE.width) - inside.width) / 2 + GROUP.side;
    Object.assign(node, inside ? { width: inside.width + 2 * node.inset, height: inside.height + GROUP.top + GROUP.side } : NODE);
  }
  const rows = ranks(group.members, group.edges);
  const isSmall = group.members.length <= MOST_FOR_DAGRE.nodes && group.edges.length <= MOST_FOR_DAGRE.edges && rows.every((rank) => rank.length <= MOST_FOR_DAGRE.across);
  return isSmall ? byDagre(group.members, group.edges) : inRows(rows, group.edges);
}

function layOut(data) {
  const root = { members: [], edges: [] };
  const nodes = data.nodes.map((node, at) => ({ ...node, at, members: [], edges: [] }));
  const holder = (node) => nodes[node.parent] ?? root;
  for (const node of nodes) holder(node).members.push(node);
  for (const [from, to, kind] of data.edges) holder(nodes[to]).edges.push({ from: nodes[from], to: nodes[to], kind });
  return { root, size: nodes.length ? arrange(root) : { width: 0, height: 0 } };
}

function drawEdge({ from, to, kind, points }) {
  // A long edge keeps the lane that dagre found for it.
  const between = points.length > 3 ? points.slice(1, -1) : [];
  const stops = [{ x: from.x, y: from.y + from.height / 2 }, ...between, { x: to.x, y: to.y - to.height / 2 - 5 }];
  const curves = stops.slice(1).map(({ x, y }, at) => {
    const middle = (stops[at].y + y) / 2;
    return `C${stops[at].x} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return svg("path", { class: `edge ${kind}`, d: `M${stops[0].x} ${stops[0].y}${curves.join("")}`, "marker-end": "url(#arrow)" });
}

function shapeOf({ kind, width, height, members }) {
  if (kind !== "volume") return svg("rect", { width, height, rx: members.length ? 12 : 8 });
  const lid = (sweep, towards) => `a${width / 2} 6 0 0 ${sweep} ${towards * width} 0`;
  return svg("path", { d: `M0 6${lid(1, 1)}v${height - 12}${lid(1, -1)}z${lid(0, 1)}` });
}

function drawNode(node, data) {
  const { at, id, kind, label, detail, width, height, members } = node;
  const [tone, words] = data.states[at] ?? ["idle", "Not started"];
  const url = new URL(location);
  for (const name of ["step", "page"]) url.searchParams.delete(name);
  url.searchParams.set("node", id);
  const fit = (text) => (text.length * 7 > width - 20 ? `${text.slice(0, Math.floor((width - 20) / 7) - 1)}…` : text);
  const drop = kind === "volume" ? 6 : 0;
  const heading = { loop: `↻ ${label}`, branch: `if ${detail}` }[kind] ?? label;
  const texts = members.length
    ? [svg("text", { class: "heading", x: 12, y: 21 }, fit(heading))]
    : [svg("text", { x: width / 2, y: 20 + drop }, fit(heading)), svg("text", { class: "state", x: width / 2, y: 37 + drop / 2 }, words)];
  const classes = ["node", kind, members.length ? "holder" : tone, at === data.chosen ? "chosen" : ""].join(" ");
  const title = svg("title", {}, [label, detail, !members.length && words].filter(Boolean).join(": "));
  const link = svg("a", { id: `node-${at}`, class: classes, href: url, "data-stay": "", "data-reveals": "step" }, title, shapeOf(node), ...texts);
  const inside = members.length ? [svg("g", { transform: `translate(${node.inset} ${GROUP.top})` }, drawGroup(node, data))] : [];
  return svg("g", { transform: `translate(${node.x - width / 2} ${node.y - height / 2})` }, link, ...inside);
}

function drawGroup({ members, edges }, data) {
  const group = svg("g", {});
  for (const edge of edges) group.append(drawEdge(edge));
  for (const node of members) group.append(drawNode(node, data));
  return group;
}

export function draw(element, data) {
  const shape = JSON.stringify([data.nodes, data.edges]);
  const isNew = layouts.get(element)?.shape !== shape;
  if (isNew) layouts.set(element, { shape, ...layOut(data) });
  const { root, size } = layouts.get(element);
  const [width, height] = [size.width + 16, size.height + 16];
  const scale = Math.min(1, Math.max(LEAST_SCALE, element.clientWidth / width));
  const arrow = svg("marker", { id: "arrow", viewBox: "0 0 6 6", refX: 1, refY: 3, markerWidth: 4, markerHeight: 4, orient: "auto" }, svg("path", { d: "M0 0L6 3L0 6z" }));
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren(svg("svg", { viewBox: `-8 -8 ${width} ${height}`, width: width * scale, height: height * scale }, arrow, drawGroup(root, data)));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  const chosen = isNew && element.querySelector(".chosen")?.getBoundingClientRect();
  if (chosen) {
    const frame = element.getBoundingClientRect();
    element.scrollBy(chosen.x + chosen.width / 2 - frame.x - frame.width / 2, chosen.y - frame.y - frame.height / 2);
  }
}
