// The text beside the graph. Each function gives a list of elements; `go` holds what a click can do.

const MAX_LISTED = 200;
const FIRST_LISTED = 5; // of a list that others follow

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

const command = (text) => element("pre", { className: "command" }, text);

// A long list is made a part at a time.
function listed(items, show, first = MAX_LISTED) {
  const rest = items.slice(first);
  const more = element("button", { className: "more" }, `Show more of the other ${rest.length}`);
  more.onclick = () => {
    const next = listed(rest, show);
    more.replaceWith(...next);
    next[0].focus();
  };
  return [...items.slice(0, first).flatMap(show), ...(rest.length ? [more] : [])];
}

function headline({ rules, nodes, boxes, tally }) {
  const total = (field) => rules.reduce((sum, rule) => sum + rule[field], 0);
  const parts = [
    `${tally.grouped} in ${counted(total("groups"), "group")} (${boxes.filter((box) => box.kernel === "native").length} native)`,
    ...(tally.rewritten ? [`${tally.rewritten} rewritten`] : []),
    `${tally.removed} removed before matching`,
    `${tally.left} left to run`,
  ];
  const added = tally.added ? ` Normalization added ${tally.added} more to run.` : "";
  return `${counted(nodes.size, "node")}: ${parts.join(", ")}.${added}`;
}

function coverage(report, go) {
  const [found, absent] = [true, false].map((wanted) =>
    report.rules.filter((rule) => rule.instances > 0 === wanted),
  );
  const percent = (rule) => (100 * rule.nodes) / (report.tally.grouped + report.tally.left);
  const share = (rule) =>
    element("span", { title: `${rule.name}: ${counted(rule.nodes, "node")}`, style: `--hue:${rule.hue};width:${percent(rule)}%` });
  const name = (rule) => [rule.groups ? swatch(rule) : null, link(rule.name, () => go.rule(rule))];
  const head = tableRow("th", ["Rule", "Found", "Groups", "Native"]);
  const row = (rule) => tableRow("td", [name(rule), rule.instances, rule.groups, rule.native]);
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
  const region = (found) => [
    entry(
      `${found.count} × ${found.ops}`,
      `${found.share < 0.001 ? "Under 0.1" : (100 * found.share).toFixed(1)}% of the work, as at ${nodeText(report.nodes.get(found.node))}`,
      () => go.node(found.node),
    ),
    command(found.command),
  ];
  const stops = report.stops.reduce((sum, { places }) => sum + places.length, 0);
  const unsearched = report.unsearched ? ` ${counted(report.unsearched, "later node")} not searched.` : "";
  return [
    heading("Left outside the groups"),
    remark(report.leftovers.length ? "Costliest first. The command drafts a rule for each." : "Nothing."),
    ...listed(report.leftovers, region, FIRST_LISTED),
    heading(`Near misses: ${report.misses.length}`),
    remark(`Among nodes in no group.${unsearched}`),
    ...listed(report.misses, miss, FIRST_LISTED),
    heading(`Stops that remain: ${stops}`),
    remark(
      `A stop is a value with several readers that ends a MatMul's chain. The file has ${report.stopsInFile}.`,
    ),
    ...listed(report.stops, stop, FIRST_LISTED),
  ];
}

function whereabouts(report, at, order) {
  const box = report.boxes[at];
  if (box) return box.group ? `group ${box.group}, ${box.label}` : "in no group";
  return report.rewritten.has(order) ? "rewritten away" : "removed before matching";
}

function instanceEntry(report, go, instance) {
  const { rule, number, last, box } = instance;
  const at = report.nodes.has(last) ? ` at ${nodeText(report.nodes.get(last))}` : "";
  return entry(`${rule.name} ${number} of ${rule.instances}${at}`, whereabouts(report, box, last), () =>
    go.instance(instance),
  );
}

function searchResults(report, hits, go) {
  const show = ({ node, instance, at, via }) => {
    if (instance) return instanceEntry(report, go, instance);
    if (!node)
      return entry(via, `at ${report.boxes[at].label} · ${whereabouts(report, at)}`, () => go.box(at));
    const gives = via !== node.name && node.results.includes(via) ? ` · gives ${via}` : "";
    const text = `order ${node.order} · ${whereabouts(report, node.box, node.order)}${gives}`;
    return entry(nodeText(node), text, () => go.node(node.order));
  };
  return [heading(`${hits.length} found`), ...listed(hits, show)];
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

function ruleDetails(report, go, rule) {
  const inside = rule.instances > rule.groups ? " The others lie in larger groups, or overlap them." : "";
  const outcome = rule.rewrites
    ? " rewritten."
    : `, ${rule.native} native, ${rule.groups} as a group.${inside}`;
  return [
    heading(rule.name),
    element("p", {}, counted(rule.instances, "instance") + outcome),
    ...listed(rule.found, (instance) => instanceEntry(report, go, instance), FIRST_LISTED),
    ...ruleText(rule),
  ];
}

function instanceDetails(report, go, { rule, number, nodes, last, box }) {
  const home = whereabouts(report, box, last);
  return [
    heading(`${rule.name}, ${number} of ${rule.instances}`),
    element("p", {}, "Its last node: ", box === undefined ? home : link(home, () => go.box(box))),
    heading(counted(nodes.length, "node")),
    nodeTable(report, nodes, last),
    ...ruleText(rule),
  ];
}

function nodeTable(report, orders, chosen) {
  const row = (order) => {
    const { op, name } = report.nodes.get(order);
    return tableRow("td", [order, op, name], order === chosen ? "chosen" : "");
  };
  return element("table", { className: "nodes" }, tableRow("th", ["Order", "Op", "Name"]), orders.map(row));
}

function boxDetails(report, go, box, chosenNode) {
  const rule = box.group ? report.ruleNamed.get(box.label) : null;
  const values = (title, names) => [
    element("dt", {}, title),
    ...listed(names, (name) => element("dd", {}, name)),
  ];
  const misses = report.misses.filter(({ places }) => places.some((order) => box.nodes.includes(order)));
  const chosen = report.nodes.get(chosenNode);
  const inside = report.rules
    .flatMap((each) => each.found)
    .filter((instance) => report.boxes[instance.box] === box && instance.rule !== rule);
  const kernel = box.kernel?.replace("none: ", "none, since ");
  return [
    rule ? heading([swatch(rule), `Group ${box.group}: ${rule.name}`]) : heading(box.label),
    remark(rule ? `Kernel: ${kernel}` : "In no group: onnxruntime runs it."),
    ...(isAdded(box) ? [remark("Not in your file: normalization added it, to compute a shape once.")] : []),
    ...(chosen && rule ? [element("p", {}, `${nodeText(chosen)} gives ${chosen.results.join(", ")}.`)] : []),
    ...(rule || isAdded(box) ? [] : [command(`${report.draft} ${box.nodes.at(-1)}`)]),
    ...misses.flatMap((miss) => [
      element("p", { className: "warning" }, `Near miss of ${miss.rule} (${miss.place}): ${miss.message}`),
      element("pre", {}, miss.excerpt),
    ]),
    ...(rule ? ruleText(rule) : []),
    ...rewriteDetails(report, box.nodes),
    ...(isAdded(box)
      ? []
      : [heading(counted(box.nodes.length, "node")), nodeTable(report, box.nodes, chosenNode)]),
    ...(inside.length ? [heading("Instances that end here")] : []),
    ...listed(inside, (instance) => instanceEntry(report, go, instance)),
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
    remark("A dotted box is not in your file: normalization added it."),
    remark(
      "In the graph, arrow keys choose a box, and Page Up and Page Down a layer. Enter leads here, and Escape back.",
    ),
  ];
}
