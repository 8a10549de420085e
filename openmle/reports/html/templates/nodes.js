// The run's nodes. Text from them enters the page only through `element`, or `label` for Plotly.
const run = JSON.parse(document.getElementById("data").textContent);
const colours = new Map(run.colours);
const nodes = new Map();
run.columns.id.forEach((id, at) => {
  const node = { chunk: Math.floor(at / run.chunk) };
  for (const name in run.columns) node[name] = run.columns[name][at];
  nodes.set(id, node);
});

const chunks = new Map();

async function details(node) {
  if (!chunks.has(node.chunk)) {
    const packed = atob(document.getElementsByClassName("chunk")[node.chunk].textContent);
    const bytes = new Blob([Uint8Array.from(packed, (character) => character.charCodeAt(0))]);
    chunks.set(node.chunk, new Response(bytes.stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  const chunk = await chunks.get(node.chunk);
  return { ...chunk.nodes[node.id], systems: chunk.systems };
}

// The node itself, then its ancestors, nearest first.
function ancestry(node) {
  const line = new Set([node]);
  for (const member of line) member.parents.forEach((id) => line.add(nodes.get(id)));
  return [...line];
}

function element(tag, className, children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const child of [children].flat()) made.append(child);
  return made;
}

const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const figure = (number) => String(Number(number.toPrecision(5)));
const outcome = (node) => (node.score === null ? node.status : `${run.metric} ${figure(node.score)}`);
