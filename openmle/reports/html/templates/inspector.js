// The chosen node. It is named in the address, so links and the Back button work.
const part = (id) => document.getElementById(id);
const note = (text) => element("p", "note", text);
const titled = (title, text) => [element("h3", "", title), element("pre", "", text)];
const tabs = document.querySelectorAll("[data-tab]");
let chosen;
let code;
let tab = "diff";

function exchanges(node, calls, show) {
  if (calls === null) return [note(`Left out to keep this page small. To see it: openmle report RUN --node ${node.id}`)];
  return calls.length ? show() : [note("No model was asked for this node.")];
}

const turn = ({ code, output, seconds, pictures }) => [
  element("h3", "", "Tool call"),
  element("pre", "", coloured(code)),
  ...titled(`Its output (${seconds.toFixed(1)} s)`, output),
  ...pictures.map((data) => Object.assign(element("img", "", []), { src: `data:image/jpeg;base64,${data}`, alt: "A picture that it saved" })),
];

const panes = {
  code: (_, { code }) => [code ? element("pre", "", coloured(code)) : note("There was no program.")],
  log: (_, { log }) => [log ? element("pre", "", log) : note("It printed nothing.")],
  folds(_, { facts, fold_scores, fold_logs }) {
    const lines = facts.map(([name, text]) => element("p", "", [element("strong", "", `${name}: `), text]));
    const folds = fold_logs.flatMap((log, at) => {
      const score = fold_scores[at];
      const result = score === undefined || score === null ? "no score" : `${run.metric} ${figure(score)}`;
      return [element("h3", "", `Fold ${at + 1}: ${result}`), log ? element("pre", "", log) : note("It printed nothing.")];
    });
    return [...lines, ...(folds.length ? folds : [note("No fold is recorded for this node. See its log.")])];
  },
  async diff(node, own) {
    if (!node.parents.length || !own.code) return panes.code(node, own);
    const parents = node.parents.map((id) => nodes.get(id));
    const found = await Promise.all(parents.map(details));
    return parents.flatMap((parent, at) => [
      element("h3", "", `From node ${parent.id} (${outcome(parent)})`),
      diff(found[at].code, own.code),
    ]);
  },
  prompt: (node, { calls, systems }) =>
    exchanges(node, calls, () => {
      const { system, user } = calls.findLast((call) => call.user !== undefined) ?? {};
      if (user === undefined) return [note("The prompt that was sent cannot be rendered again from this journal.")];
      return [...titled("System", systems[system]), ...titled("User", user)];
    }),
  reply: (node, { calls }) =>
    exchanges(node, calls, () =>
      calls.flatMap((call) => {
        const facts = [call.model, `${call.completion_tokens} tokens`, call.truncated && "cut off", call.error];
        const reasoning = call.reasoning ? titled("Reasoning", call.reasoning) : [];
        const [heading, reply] = titled(`Reply (${facts.filter(Boolean).join(", ")})`, call.reply);
        return [...reasoning, heading, ...(call.reply || !call.turns.length ? [reply] : []), ...call.turns.flatMap(turn)];
      }),
    ),
};

function describe(node) {
  const dot = element("i", "dot", []);
  dot.style.background = colours.get(node.operator);
  part("chosen").value = node.id;
  part("verdict").replaceChildren(dot, `${node.operator}: ${outcome(node)}${node.id === run.best ? ", the best" : ""}`);
  const links = node.parents.flatMap((id, at) => [
    at ? " and " : ", from ",
    Object.assign(element("a", "", `node ${id}`), { href: `#node-${id}` }),
  ]);
  const facts = [node.family, `${node.seconds.toFixed(1)} s`, node.tokens && `${node.tokens.toLocaleString()} tokens`];
  part("facts").replaceChildren(`By ${node.proposer}`, ...links, ` · ${facts.filter(Boolean).join(" · ")}`);
}

async function fill() {
  const [node, name] = [chosen, tab];
  const found = await details(node);
  const children = await panes[name](node, found);
  if (node !== chosen || name !== tab) return;
  describe(node);
  tabs.forEach((button) => button.setAttribute("aria-pressed", button.dataset.tab === name));
  const detail = ["stopped", "duplicate", "skipped"].includes(node.status) ? found.log.trim().split("\n").at(-1) : found.error;
  const extra = [found.plan, node.status].includes(detail) ? "" : detail;
  part("reason").textContent = node.score === null ? `No score. ${run.reasons[node.status]} ${extra}` : "";
  part("plan").textContent = found.plan;
  part("saving").hidden = !found.code;
  part("copy").textContent = "Copy";
  code = found.code;
  part("pane").replaceChildren(...children);
  part("pane").scrollTop = name === "log" ? part("pane").scrollHeight : 0;
  part("pane").dataset.showing = `${node.id} ${name}`;
}

function sayMissing(id) {
  for (const name of ["facts", "reason", "plan", "pane"]) part(name).replaceChildren();
  part("chosen").value = id;
  part("verdict").textContent = `This page has no node ${id}.`;
  part("saving").hidden = true;
  part("pane").dataset.showing = "nothing";
}

const named = () => location.hash.match(/^#node-(\d+)$/)?.[1];
const reveal = () => part("inspector").scrollIntoView({ block: "nearest" });

function follow() {
  chosen = nodes.get(Number(named() ?? run.featured[0] ?? inOrder.at(-1).id));
  return Promise.all([chosen ? fill() : sayMissing(named()), drawLineage(chosen)]);
}

function choose(id) {
  if (Number.isInteger(id) && id >= 0) location.hash = `node-${id}`;
}

for (const button of tabs) {
  button.addEventListener("click", () => {
    tab = button.dataset.tab;
    if (chosen) fill();
  });
}
part("chosen").addEventListener("change", (event) => choose(event.target.valueAsNumber));
addEventListener("hashchange", () => {
  follow();
  reveal();
});
// A link to the node that is already chosen changes no address.
addEventListener("click", (event) => event.target.closest?.('a[href^="#node-"]') && reveal());
part("copy").addEventListener("click", async () => {
  await navigator.clipboard.writeText(code);
  part("copy").textContent = "Copied";
});
part("download").addEventListener("click", () => {
  const href = URL.createObjectURL(new Blob([code], { type: "text/x-python" }));
  Object.assign(element("a", "", []), { href, download: `node-${chosen.id}.py` }).click();
});
follow().then(() => {
  if (named()) reveal();
  for (const plot of [graph, ...document.querySelectorAll(".curves .js-plotly-plot")]) {
    plot.on("plotly_click", (event) => choose(event.points[0].customdata));
  }
  graph.on("plotly_relayout", () => drawLineage(chosen));
  document.body.dataset.ready = performance.now();
});
