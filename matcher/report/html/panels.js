// The text beside the graph. Each function gives a list of elements; `go` holds what a click can do.

const MAX_LISTED = 200;

const heading = (text) => element("h2", {}, text);
const remark = (text) => element("p", { className: "faint" }, text);
const swatch = (rule) => element("span", { className: "swatch", style: `--hue:${rule.hue}` });
const link = (text, onclick) => element("button", { className: "link", onclick }, text);
const nodeText = (node) => `${node.op} ${node.name || `#${node.order}`}`;
const tableRow = (tag, cells, className = "") =>
  element(
    "tr",
    { className },
    cells.map((cell) => element(tag, {}, cell)),
  );
const entry = (title, text, onclick) =>
  element(
    "button",
    { className: "entry", onclick },
    element("b", {}, title),
    element("span", { className: "faint" }, text),
  );

function listed(items, show) {
  const more = items.length - MAX_LISTED;
  return [...items.slice(0, MAX_LISTED).map(show), ...(more > 0 ? [remark(`and ${more} more`)] : [])];
}

function headline(report) {
  const total = (field) => report.rules.reduce((sum, rule) => sum + rule[field], 0);
  return (
    `${counted(total("groups"), "group")} (${total("native")} native) over ${report.grouped} of ` +
    `${counted(report.nodes.size, "node")}. Outside the groups, ${counted(report.loose, "node")} left to run.`
  );
}

function coverage(report, go) {
  const [found, absent] = [true, false].map((wanted) =>
    report.rules.filter((rule) => rule.instances > 0 === wanted),
  );
  const percent = (rule) => (100 * rule.nodes) / (report.grouped + report.loose);
  const share = (rule) =>
    element("span", { title: rule.name, style: `--hue:${rule.hue};width:${percent(rule)}%` });
  const name = (rule) => [rule.groups ? swatch(rule) : null, link(rule.name, () => go.rule(rule))];
  const head = tableRow("th", ["Rule", "Found", "Groups", "Nodes"]);
  const row = (rule) => tableRow("td", [name(rule), rule.instances, rule.groups, rule.nodes]);
  return [
    heading("Coverage by rule"),
    element("div", { className: "bar" }, found.map(share)),
    element("table", { className: "coverage", hidden: !found.length }, head, found.map(row)),
    ...(absent.length ? [remark(`Not found: ${absent.map((rule) => rule.name).join(", ")}.`)] : []),
    ...report.notes.map(remark),
  ];
}

function leftovers(report, go) {
  const where = ({ places }) =>
    nodeText(report.nodes.get(places[0])) + (places.length > 1 ? `, and ${places.length - 1} more` : "");
  const miss = (found) =>
    entry(`${found.rule} at ${where(found)}`, found.message, () => go.node(found.places[0]));
  const stop = (found) =>
    entry(
      where(found),
      `${found.paths} paths, through at most ${counted(found.deepest, "elementwise op")}`,
      () => go.node(found.places[0]),
    );
  const stops = report.stops.reduce((sum, { places }) => sum + places.length, 0);
  const unsearched = report.unsearched ? ` ${counted(report.unsearched, "later node")} not searched.` : "";
  return [
    heading(`Near misses: ${report.misses.length}`),
    remark(`Among nodes in no group, in the first of repeated layers.${unsearched}`),
    ...listed(report.misses, miss),
    heading(`Stops that remain: ${stops}`),
    remark(
      `A stop is a value with several readers that ends a MatMul's chain. The file has ${report.stopsInFile}.`,
    ),
    ...listed(report.stops, stop),
  ];
}

function searchResults(report, nodes, go) {
  const show = (node) => {
    const box = report.boxes[node.box];
    const home = box?.group
      ? `group ${box.group}, ${box.label}`
      : box
        ? "in no group"
        : report.rewritten.has(node.order)
          ? "rewritten away"
          : "removed before matching";
    return entry(nodeText(node), `order ${node.order} · ${home}`, () => go.node(node.order));
  };
  return [heading(`${counted(nodes.length, "node")} found`), ...listed(nodes, show)];
}

function ruleText(rule) {
  const lines = rule.text.split("\n").map((line) => element("span", {}, `${line}\n`));
  return [heading(`Rule, at ${rule.place}`), element("pre", { className: "rule" }, lines)];
}

function rewritersOf(report, orders) {
  const names = new Set(orders.flatMap((order) => report.rewritten.get(order) ?? []));
  return [...names].map((name) => report.ruleNamed.get(name));
}

function rewriteDetails(report, orders) {
  return rewritersOf(report, orders).flatMap((rule) => [
    element("p", { className: "rewritten" }, `Rewritten by ${rule.name}.`),
    ...ruleText(rule),
  ]);
}

function ruleDetails(rule) {
  if (rule.rewrites) {
    const applied = element("p", {}, `${counted(rule.instances, "instance")} rewritten.`);
    return [heading(rule.name), applied, ...ruleText(rule)];
  }
  const inside = rule.instances > rule.groups ? " The others lie in larger groups, or overlap them." : "";
  const counts = `${counted(rule.instances, "instance")}, ${rule.groups} as a group (${rule.native} native).`;
  return [heading(rule.name), element("p", {}, counts + inside), ...ruleText(rule)];
}

function nodeTable(report, orders, chosen) {
  const row = (order) => {
    const { op, name } = report.nodes.get(order);
    return tableRow("td", [order, op, name], order === chosen ? "chosen" : "");
  };
  return element("table", { className: "nodes" }, tableRow("th", ["Order", "Op", "Name"]), orders.map(row));
}

function boxDetails(report, box, chosenNode) {
  const rule = box.group ? report.ruleNamed.get(box.label) : null;
  const values = (title, names) => [
    element("dt", {}, title),
    ...listed(names, (name) => element("dd", {}, name)),
  ];
  const misses = report.misses.filter(({ places }) => places.some((order) => box.nodes.includes(order)));
  const kernel = box.kernel?.replace("none: ", "none, since ");
  return [
    rule ? heading([swatch(rule), `Group ${box.group}: ${rule.name}`]) : heading(box.label),
    remark(rule ? `Kernel: ${kernel}` : "In no group: onnxruntime runs it."),
    ...misses.flatMap((miss) => [
      element("p", { className: "warning" }, `Near miss of ${miss.rule} (${miss.place}): ${miss.message}`),
      element("pre", {}, miss.excerpt),
    ]),
    ...(rule ? ruleText(rule) : []),
    ...rewriteDetails(report, box.nodes),
    heading(counted(box.nodes.length, "node")),
    nodeTable(report, box.nodes, chosenNode),
    element(
      "dl",
      {},
      values("Inputs", box.inputs),
      values("Outputs", box.outputs),
      box.shape ? values("Shape", [box.shape]) : null,
    ),
  ];
}

function removedDetails(report, node) {
  return [
    heading(node.op),
    ...(report.rewritten.has(node.order)
      ? rewriteDetails(report, [node.order])
      : [remark("Not drawn: it is constant, unused or without effect, and was removed before matching.")]),
    nodeTable(report, [node.order]),
  ];
}

function introduction() {
  return [
    heading("Click a box"),
    remark(
      "A coloured box is a group, which becomes one node of the fused model. A dashed one has no native kernel.",
    ),
    remark(
      "A white box is a node in no group. Constant and unused nodes are not drawn, but search finds them.",
    ),
  ];
}
