// Code as elements: coloured, or compared line by line.
const TOKENS = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>"""[^]*?"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')/,
    /(?<number>\b\d[\d_.]*(?:e-?\d+)?)/,
    /\b(?<keyword>and|as|class|def|elif|else|except|for|from|if|import|in|is|lambda|not|or|return|try|while|with|None|True|False)\b/,
  ].map((part) => part.source).join("|"),
  "g",
);
const CONTEXT = 2;
const MOST_PAIRS = 16e6;

function coloured(code) {
  const parts = [];
  let done = 0;
  for (const match of code.matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(code.slice(done, match.index), element("span", kind, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, code.slice(done)];
}

// Pairs of a tag and a line, by the longest common subsequence.
function compare(before, after) {
  const width = after.length + 1;
  const common = new Uint16Array((before.length + 1) * width);
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      const at = i * width + j;
      common[at] = before[i] === after[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  const lines = [];
  for (let i = 0, j = 0; i < before.length || j < after.length; ) {
    const at = i * width + j;
    if (before[i] === after[j]) {
      lines.push(["span", before[i++]]);
      j++;
    } else if (j === after.length || (i < before.length && common[at + width] >= common[at + 1])) {
      lines.push(["del", before[i++]]);
    } else {
      lines.push(["ins", after[j++]]);
    }
  }
  return lines;
}

function diff(parent, child) {
  const [before, after] = [parent, child].map((code) => code.trimEnd().split("\n"));
  if (before.length * after.length > MOST_PAIRS) return element("p", "note", "These are too long to compare.");
  const lines = compare(before, after);
  if (lines.every(([tag]) => tag === "span")) return element("p", "note", "The code is the same.");
  const near = lines.map((_, at) => lines.slice(Math.max(at - CONTEXT, 0), at + CONTEXT + 1).some(([tag]) => tag !== "span"));
  const shown = lines.flatMap(([tag, line], at) => {
    if (near[at]) return element(tag, "", coloured(line));
    return at && !near[at - 1] ? [] : element("span", "gap", "⋯");
  });
  return element("pre", "diff", shown);
}
