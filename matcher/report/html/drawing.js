// The graph. Only what is near the viewport exists in the document, so size does not slow it.

const OVERSCAN = 600;
const LONGEST_UNBROKEN = 24;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// Strings among the children become text nodes: this is the only way by which names enter the page.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  const shown = children.flat().filter((child) => child !== null);
  made.append(...shown.flatMap((child) => (typeof child === "string" ? breakable(child) : child)));
  return made;
}

// A name that may not fit on a line breaks after its separators, and not inside a word.
function breakable(text, longest = LONGEST_UNBROKEN) {
  if (text.length <= longest) return text;
  return text
    .split(/(?<=\s)/)
    .flatMap((name) => (name.length > longest ? name.split(/(?<=\w[_/]|[a-z]\.)/i) : name))
    .flatMap((part) => (/[_/.]$/.test(part) ? [part, document.createElement("wbr")] : part));
}

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

class Drawing {
  chosen = null;
  found = null; // the boxes that a search has found

  constructor(report, view, onChoose) {
    Object.assign(this, { report, view, onChoose, sheet: view.firstElementChild });
    view.addEventListener(
      "scroll",
      () => Math.abs(view.scrollTop - this.drawnAt) > OVERSCAN / 2 && this.draw(),
    );
    view.addEventListener("keydown", (event) => this.press(event.key) && event.preventDefault());
    new ResizeObserver(() => (view.clientWidth === this.room ? this.draw() : this.arrange())).observe(view);
  }

  fold(folded) {
    this.repeats = folded ? this.report.repeats : [];
    this.layers = new Map(); // the layer that each repeat shows
    this.arrange();
  }

  arrange() {
    this.room = this.view.clientWidth;
    this.layout = layOut(this.report.boxes, this.repeats, this.room);
    this.sheet.style.cssText = `width:${this.layout.width}px;height:${this.layout.height}px`;
    this.choose(this.chosen);
  }

  choose(at) {
    this.chosen = at;
    if (at === null) this.draw();
    else this.reveal(at);
  }

  reveal(at) {
    const { repeat, y } = this.layout.cellOf(at);
    const view = this.view;
    if (repeat) this.layers.set(repeat, this.layout.layerOf(at));
    if (y < view.scrollTop || y + BOX.height + BOX.gap > view.scrollTop + view.clientHeight) {
      view.scrollTop = y - view.clientHeight / 2;
    }
    this.draw();
  }

  // The graph is one stop for Tab. Arrows move among its boxes, and the page keys among repeated layers.
  press(key) {
    const { cells, rows, cellOf } = this.layout;
    const [across, down] = ARROWS[key] ?? [];
    const here = this.chosen === null ? null : cellOf(this.chosen);
    if (here?.repeat && (key === "PageUp" || key === "PageDown")) {
      this.turn(here.repeat, key === "PageUp" ? -1 : 1);
      return true;
    }
    if (across === undefined) return false;
    const row = here && rows[here.row + down];
    const next = here
      ? row?.[Math.min(row.length - 1, rows[here.row].indexOf(here) + across)]
      : cells.find(({ y }) => y >= this.view.scrollTop);
    if (next) this.onChoose(this.shownIn(next));
    return true;
  }

  draw() {
    const { cells, edges, frames, width, height } = this.layout;
    this.drawnAt = this.view.scrollTop;
    const top = Math.max(0, this.drawnAt - OVERSCAN);
    const bottom = Math.min(height, this.drawnAt + this.view.clientHeight + OVERSCAN);
    const lines = svgElement("svg", {
      width,
      height: bottom - top,
      viewBox: `0 ${top} ${width} ${bottom - top}`,
    });
    lines.style.top = `${top}px`;
    const near = edges.filter(({ from, to }) => from.y < bottom && to.y > top);
    const marked = near.filter(({ from, to }) =>
      [this.shownIn(from), this.shownIn(to)].includes(this.chosen),
    );
    lines.append(
      svgElement("path", { d: near.map(pathOf).join("") }),
      svgElement("path", { d: marked.map(pathOf).join(""), class: "chosen" }),
    );
    if (this.sheet.contains(document.activeElement)) this.view.focus({ preventScroll: true });
    this.sheet.replaceChildren(
      ...frames.filter((frame) => frame.top < bottom && frame.bottom > top).map((frame) => this.frame(frame)),
      lines,
      ...cells.filter(({ y }) => top <= y && y < bottom).map((cell) => this.box(cell)),
    );
  }

  shownIn({ at, repeat }) {
    return repeat ? at + repeat.period * (this.layers.get(repeat) ?? 0) : at;
  }

  box(cell) {
    const at = this.shownIn(cell);
    const box = this.report.boxes[at];
    const classes = {
      box: true,
      group: box.group,
      plain: box.kernel?.startsWith("none"),
      added: isAdded(box),
      missed: box.missed,
      chosen: at === this.chosen,
      dimmed: this.found && !this.found.has(at),
    };
    const note = box.group
      ? `${counted(box.nodes.length, "node")} · ${kernelWord(box.kernel)}`
      : isAdded(box)
        ? "added"
        : box.shape;
    return element(
      "button",
      {
        tabIndex: -1,
        className: Object.keys(classes)
          .filter((name) => classes[name])
          .join(" "),
        title: `${box.label} ${box.shape}`,
        style:
          `left:${cell.x - cell.width / 2}px;top:${cell.y}px;width:${cell.width}px;height:${BOX.height}px;` +
          `--hue:${this.report.ruleNamed.get(box.label)?.hue ?? 0}`,
        onclick: () => this.onChoose(at),
      },
      element("b", {}, breakable(box.label, 0)),
      element("small", {}, box.missed ? "near miss" : note),
    );
  }

  frame({ repeat, top, bottom }) {
    const layer = this.layers.get(repeat) ?? 0;
    const step = (by, sign, title) =>
      element("button", {
        tabIndex: -1,
        textContent: sign,
        title,
        disabled: layer + by < 0 || layer + by >= repeat.times,
        onclick: () => this.turn(repeat, by),
      });
    return element(
      "div",
      { className: "repeat", style: `top:${top}px;height:${bottom - top}px` },
      element("b", {}, `× ${repeat.times}`),
      step(-1, "‹", "Previous layer"),
      element("span", { className: "faint" }, `layer ${layer + 1}`),
      step(1, "›", "Next layer"),
    );
  }

  turn(repeat, by) {
    const layer = (this.layers.get(repeat) ?? 0) + by;
    if (layer < 0 || layer >= repeat.times) return;
    if (this.chosen !== null && this.layout.cellOf(this.chosen).repeat === repeat) {
      this.onChoose(this.chosen + by * repeat.period);
    } else {
      this.layers.set(repeat, layer);
      this.draw();
    }
  }
}

const isAdded = (box) => !box.group && !box.nodes.length;

function kernelWord(kernel) {
  return kernel.startsWith("none") ? "no kernel" : kernel;
}
