// The lineage graph. Height is a score's rank, since good scores crowd together.
const MOST_DRAWN = 800;
const UNSCORED = -0.1;
const graph = document.getElementById("lineage");
const inOrder = [...nodes.values()].sort((a, b) => a.id - b.id);
const featured = new Set(run.featured);
const scores = [...new Set(run.columns.score)].filter((score) => score !== null).sort((a, b) => run.sign * (a - b));
const heights = new Map(scores.map((score, rank) => [score, (rank + 1) / scores.length]));
const height = (node) => heights.get(node.score) ?? UNSCORED;
const ticks = [...new Set([0, 1, 2, 3, 4, 5].map((step) => scores[Math.round((step / 5) * (scores.length - 1))]))].filter(
  (score) => score !== undefined,
);
const layout = {
  font: { family: "system-ui, sans-serif", size: 13, color: "#1f2937" },
  margin: { l: 10, r: 10, t: 30, b: 10 },
  legend: { orientation: "h", yanchor: "bottom", y: 1, x: 0, itemsizing: "constant" },
  hovermode: "closest",
  dragmode,
  paper_bgcolor: "rgba(0, 0, 0, 0)",
  plot_bgcolor: "rgba(0, 0, 0, 0)",
  xaxis: { title: { text: "node" }, automargin: true, showgrid: false, zeroline: false },
  yaxis: {
    title: { text: label(`${run.metric}, spaced by rank`), standoff: 12 },
    tickvals: [UNSCORED, ...ticks.map((score) => heights.get(score))],
    ticktext: ["no score", ...ticks.map(figure)],
    automargin: true,
    gridcolor: "rgba(128, 140, 160, 0.2)",
    zeroline: false,
  },
};

function edges(operator, children, width, opacity) {
  const [x, y] = [[], []];
  for (const child of children) {
    for (const parent of child.parents.map((id) => nodes.get(id))) {
      x.push(parent.id, child.id, null);
      y.push(height(parent), height(child), null);
    }
  }
  const line = { color: colours.get(operator), width };
  return { x, y, line, opacity, mode: "lines", hoverinfo: "skip", showlegend: false, legendgroup: operator };
}

function points(drawn, marker) {
  return {
    x: drawn.map((node) => node.id),
    y: drawn.map(height),
    customdata: drawn.map((node) => node.id),
    hovertext: drawn.map((node) => label(`node ${node.id}: ${node.operator}, ${node.family}, ${outcome(node)}`)),
    hoverinfo: "text",
    mode: "markers",
    marker,
  };
}

// A large run is thinned to what can be told apart, and fills in as it is zoomed.
function drawLineage(chosen) {
  const within = (axis, value) => axis.autorange || !axis.range || (axis.range[0] <= value && value <= axis.range[1]);
  const inView = inOrder.filter((node) => within(layout.xaxis, node.id) && within(layout.yaxis, height(node)));
  const line = new Set((chosen ? ancestry(chosen) : []).slice(0, MOST_DRAWN));
  const stride = Math.ceil(inView.length / MOST_DRAWN);
  const drawn = inView.filter((node, at) => at % stride === 0 || line.has(node) || featured.has(node.id));
  document.getElementById("thinned").textContent =
    stride > 1 ? `${drawn.length.toLocaleString()} of ${inView.length.toLocaleString()} nodes are drawn. Drag to zoom in on the rest.` : "";
  const size = drawn.length > 300 ? 5 : 7;
  const faint = Math.min(0.35, 3 / Math.sqrt(drawn.length));
  const layers = [[], [], []];
  for (const [operator, color] of colours) {
    const own = drawn.filter((node) => node.operator === operator);
    layers[0].push(edges(operator, own, 1, faint));
    layers[1].push(edges(operator, [...line].filter((node) => node.operator === operator), line.size > 100 ? 1.2 : 2.2, 0.9));
    const marker = {
      color,
      size: own.map((node) => (line.has(node) ? size + 4 : size)),
      opacity: own.map((node) => (line.has(node) ? 1 : 0.6)),
      line: { color: "white", width: 0.5 },
    };
    layers[2].push({ ...points(own, marker), name: operator, legendgroup: operator });
  }
  const ring = { ...points(chosen ? [chosen] : [], { symbol: "circle-open", size: 20, color: getComputedStyle(graph).color, line: { width: 2 } }), showlegend: false };
  const config = { displaylogo: false, responsive: true, doubleClick: "autosize", modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]] };
  return Plotly.react(graph, [...layers.flat(), ring], layout, config);
}
