// Read the report and connect the parts. The address `#node=ORDER` opens the page at a node.

const HUES = [215, 150, 28, 285, 345, 182, 55, 250, 100, 5];

function readReport() {
  const report = JSON.parse(document.getElementById("data").textContent);
  report.nodes = new Map(report.nodes.map(([order, op, name]) => [order, { order, op, name }]));
  report.rules.forEach((rule, position) => (rule.hue = HUES[position % HUES.length]));
  report.loose = report.boxes.filter((box) => !box.group).length;
  report.ruleNamed = new Map(report.rules.map((rule) => [rule.name, rule]));
  report.rewritten = new Map(report.rewritten);
  report.boxes.forEach((box, at) => box.nodes.forEach((order) => (report.nodes.get(order).box = at)));
  for (const order of report.misses.flatMap((miss) => miss.places)) {
    const box = report.boxes[report.nodes.get(order).box];
    if (box) box.missed = true;
  }
  return report;
}

function nodesLike(report, query) {
  const has = (text) => text.toLowerCase().includes(query);
  const fitting = report.boxes.map((box) => [box.label, ...box.inputs, ...box.outputs].some(has));
  const nodes = [...report.nodes.values()];
  const named = new Set(
    nodes.filter((node) => has(node.name) || has(node.op) || String(node.order) === query),
  );
  const shown = new Set([...named].map((node) => node.box));
  // A box that fits only by its rule or values is listed once, under its first node.
  const standsForBox = (node) =>
    fitting[node.box] && !shown.has(node.box) && report.boxes[node.box].nodes[0] === node.order;
  return nodes.filter((node) => named.has(node) || standsForBox(node));
}

function start() {
  const report = readReport();
  const part = (id) => document.getElementById(id);
  const showDetails = (elements) => {
    part("details").replaceChildren(...elements);
    part("details").scrollTop = 0;
  };
  const go = {
    box(at, order) {
      drawing.choose(at);
      showDetails(boxDetails(report, report.boxes[at], order));
    },
    node(order) {
      const node = report.nodes.get(order);
      if (node.box !== undefined) return go.box(node.box, order);
      drawing.choose(null);
      showDetails(removedDetails(report, node));
    },
    rule(rule) {
      const first = report.boxes.findIndex((box) =>
        rule.rewrites ? rewritersOf(report, box.nodes).includes(rule) : box.group && box.label === rule.name,
      );
      drawing.choose(first < 0 ? null : first);
      showDetails(ruleDetails(rule));
    },
  };
  const drawing = new Drawing(report, part("view"), go.box);

  part("search").oninput = () => {
    const query = part("search").value.trim().toLowerCase();
    const nodes = query ? nodesLike(report, query) : [];
    part("results").replaceChildren(...searchResults(report, nodes, go));
    [part("overview").hidden, part("results").hidden] = [Boolean(query), !query];
    drawing.found = query ? new Set(nodes.map((node) => node.box)) : null;
    drawing.draw();
  };
  part("search").onkeydown = (event) => {
    if (event.key === "Enter") part("results").querySelector("button")?.click();
  };
  part("fold").onchange = () => drawing.fold(part("fold").checked);
  part("fold").disabled = !report.repeats.length;
  window.onhashchange = () => {
    const order = Number(/^#node=(\d+)$/.exec(location.hash)?.[1]);
    if (report.nodes.has(order)) go.node(order);
  };

  document.title = `${report.title} · fusematch`;
  part("title").textContent = report.title;
  part("headline").textContent = headline(report);
  part("overview").replaceChildren(...coverage(report, go), ...leftovers(report, go));
  showDetails(introduction());
  drawing.fold(part("fold").checked);
  // Models begin with embeddings and masks, which are seldom what the reader came for.
  drawing.choose(
    report.boxes.length
      ? Math.max(
          0,
          report.boxes.findIndex((box) => box.group),
        )
      : null,
  );
  drawing.choose(null);
  window.onhashchange();
}

start();
