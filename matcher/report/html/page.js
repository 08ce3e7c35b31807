// Read the report and connect the parts. The address holds the selection: `#node=ORDER` opens at a node.

const HUES = [215, 150, 28, 285, 345, 182, 55, 250, 100, 5];
const STACKED = matchMedia("(max-width: 700px)"); // as in page.css

function readReport() {
  const report = JSON.parse(document.getElementById("data").textContent);
  report.nodes = new Map(
    report.nodes.map(([order, op, name, results]) => [order, { order, op, name, results }]),
  );
  report.results = new Set([...report.nodes.values()].flatMap((node) => node.results));
  report.ruleNamed = new Map(report.rules.map((rule) => [rule.name, rule]));
  report.rewritten = new Map(report.rewritten);
  report.boxes.forEach((box, at) => box.nodes.forEach((order) => (report.nodes.get(order).box = at)));
  report.rules.forEach((rule, position) => {
    rule.hue = HUES[position % HUES.length];
    rule.found = rule.found.map(([last, nodes], index) => {
      const box = [last, ...nodes]
        .map((order) => report.nodes.get(order)?.box)
        .find((at) => at !== undefined);
      return { rule, number: index + 1, last: last ?? nodes.at(-1), nodes, box };
    });
  });
  for (const order of report.misses.flatMap((miss) => miss.places)) {
    const box = report.boxes[report.nodes.get(order).box];
    if (box) box.missed = true;
  }
  return report;
}

const part = (id) => document.getElementById(id);

// What a click can do. Each shows its box and its details, and notes itself in the address.
function navigation(report, drawing) {
  const show = (place, at, elements) => {
    history.replaceState(null, "", `#${new URLSearchParams(place)}`);
    drawing.choose(at ?? null);
    part("details").replaceChildren(...elements);
    part("details").scrollTop = 0;
    if (STACKED.matches) part("view").scrollIntoView(); // with the details below it, the two fill the window
  };
  const go = {
    box(at) {
      show({ box: at }, at, boxDetails(report, go, report.boxes[at]));
    },
    node(order) {
      const node = report.nodes.get(order);
      const box = report.boxes[node.box];
      show(
        { node: order },
        node.box,
        box ? boxDetails(report, go, box, order) : removedDetails(report, node),
      );
    },
    rule(rule) {
      show({ rule: rule.name }, rule.found[0]?.box, ruleDetails(report, go, rule));
    },
    instance(instance) {
      const place = { rule: instance.rule.name, instance: instance.number };
      show(place, instance.box, instanceDetails(report, go, instance));
    },
    address() {
      const place = new URLSearchParams(location.hash.slice(1));
      const number = (key) => (/^\d+$/.test(place.get(key)) ? Number(place.get(key)) : -1);
      const rule = report.ruleNamed.get(place.get("rule"));
      const instance = rule?.found[number("instance") - 1];
      if (instance) go.instance(instance);
      else if (rule) go.rule(rule);
      else if (report.nodes.has(number("node"))) go.node(number("node"));
      else if (report.boxes[number("box")]) go.box(number("box"));
    },
  };
  return go;
}

// A choice made by keyboard takes the focus to its details, and Escape brings it back.
function connectKeys() {
  let cameFrom = part("view");
  const toDetails = (from) => {
    cameFrom = from;
    part("details").focus({ preventScroll: STACKED.matches });
  };
  for (const list of [part("overview"), part("results")]) {
    list.addEventListener("click", ({ target, detail }) => {
      const button = target.closest(".entry, .link");
      if (button && detail === 0) toDetails(button);
    });
  }
  part("view").addEventListener("keydown", ({ key }) => key === "Enter" && toDetails(part("view")));
  part("details").addEventListener(
    "click",
    () => document.activeElement === document.body && part("details").focus(),
  );
  part("details").addEventListener("keydown", ({ key }) => {
    if (key === "Escape") (cameFrom.isConnected ? cameFrom : part("view")).focus();
  });
  part("search").onkeydown = (event) => {
    const first = event.key === "Enter" && part("results").querySelector("button");
    if (!first) return;
    first.click();
    toDetails(part("search"));
  };
  part("to-graph").onclick = () => part("view").focus();
  part("to-details").onclick = () => toDetails(part("to-details"));
}

function start() {
  const report = readReport();
  const drawing = new Drawing(report, part("view"), (at) => go.box(at));
  const go = navigation(report, drawing);

  part("search").oninput = () => {
    const query = part("search").value.trim();
    const hits = query ? search(report, query) : [];
    part("results").replaceChildren(...(query ? searchResults(report, hits, go) : []));
    [part("overview").hidden, part("results").hidden] = [Boolean(query), !query];
    drawing.found = query ? new Set(hits.map(boxOfHit)) : null;
    drawing.draw();
  };
  part("fold").onchange = () => drawing.fold(part("fold").checked);
  part("fold").disabled = !report.repeats.length;
  window.onhashchange = go.address;
  connectKeys();

  document.title = `${report.title} · fusematch`;
  part("title").textContent = report.title;
  part("headline").textContent = headline(report);
  part("share").textContent = report.expectation;
  part("overview").replaceChildren(...coverage(report, go), ...leftovers(report, go));
  part("details").replaceChildren(...introduction());
  drawing.fold(part("fold").checked);
  // Models begin with embeddings and masks, which are seldom what the reader came for.
  const firstGroup = report.boxes.findIndex((box) => box.group);
  if (firstGroup >= 0) drawing.reveal(firstGroup);
  go.address();
}

start();
