// Find nodes, values, rules and instances. An exact name comes first.

const EXACT = 0;
const NO_FIT = 4;

function fit(text, query) {
  if (text === query) return EXACT;
  const [lower, sought] = [text.toLowerCase(), query.toLowerCase()];
  return lower === sought ? 1 : lower.startsWith(sought) ? 2 : lower.includes(sought) ? 3 : NO_FIT;
}

// Each hit is a place to go to. Among those that fit alike, a node's own name comes before the rest.
function search(report, query) {
  const hits = [];
  const offer = (place, fits) => {
    const best = fits.reduce((least, [text, rank]) => Math.min(least, fit(text, query) * 8 + rank), Infinity);
    if (best < NO_FIT * 8)
      hits.push({ ...place, score: best, via: fits.find(([text]) => fit(text, query) === best >> 3)[0] });
  };
  for (const node of report.nodes.values()) {
    const values = node.results.map((name) => [name, 1]);
    const order = query === `#${node.order}` ? [[query, 0]] : query === `${node.order}` ? [[query, 2]] : [];
    offer({ node }, [[node.name, 0], ...values, ...order, [node.op, 4]]);
  }
  for (const rule of report.rules) {
    for (const instance of rule.found) offer({ instance }, [[rule.name, 3]]);
  }
  // Inputs and weights are the result of no node, so they are found where they are read.
  report.boxes.forEach((box, at) => {
    const read = box.inputs.filter((name) => !report.results.has(name)).map((name) => [name, 5]);
    offer(
      { at },
      box.nodes.length ? read : [...read, [box.label, 6], ...box.outputs.map((name) => [name, 6])],
    );
  });
  return hits.sort((a, b) => a.score - b.score);
}

const boxOfHit = ({ node, instance, at }) => node?.box ?? instance?.box ?? at;
