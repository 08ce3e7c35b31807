// The graph. Only what is near the viewport exists in the document, so size does not slow it.

const OVERSCAN = 600;

// Strings among the children become text nodes: this is the only way by which names enter the page.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child !== null));
  return made;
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
    window.addEventListener("resize", () => this.draw());
  }

  fold(folded) {
    this.layout = layOut(this.report.boxes, folded ? this.report.repeats : []);
    this.layers = new Map(); // the layer that each repeat shows
    this.sheet.style.cssText = `width:${this.layout.width}px;height:${this.layout.height}px`;
    this.choose(this.chosen);
  }

  choose(at) {
    this.chosen = at;
    if (at !== null) {
      const { repeat, x, y } = this.layout.cellOf(at);
      const view = this.view;
      if (repeat) this.layers.set(repeat, this.layout.layerOf(at));
      if (y < view.scrollTop || y + BOX.height > view.scrollTop + view.clientHeight) {
        view.scrollTop = y - view.clientHeight / 2;
      }
      if (x < view.scrollLeft || x > view.scrollLeft + view.clientWidth)
        view.scrollLeft = x - view.clientWidth / 2;
    }
    this.draw();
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
    const focused = this.sheet.contains(document.activeElement) && document.activeElement.id;
    this.sheet.replaceChildren(
      ...frames.filter((frame) => frame.top < bottom && frame.bottom > top).map((frame) => this.frame(frame)),
      lines,
      ...cells.filter(({ y }) => top <= y && y < bottom).map((cell) => this.box(cell)),
    );
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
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
      missed: box.missed,
      chosen: at === this.chosen,
      dimmed: this.found && !this.found.has(at),
    };
    const note = box.group ? `${counted(box.nodes.length, "node")} · ${kernelWord(box.kernel)}` : box.shape;
    return element(
      "button",
      {
        id: `box-${at}`,
        className: Object.keys(classes)
          .filter((name) => classes[name])
          .join(" "),
        title: `${box.label} ${box.shape}`,
        style:
          `left:${cell.x - BOX.width / 2}px;top:${cell.y}px;width:${BOX.width}px;height:${BOX.height}px;` +
          `--hue:${this.report.ruleNamed.get(box.label)?.hue ?? 0}`,
        onclick: () => this.onChoose(at),
      },
      element("b", {}, box.label),
      element("small", {}, box.missed ? "near miss" : note),
    );
  }

  frame({ repeat, top, bottom }) {
    const layer = this.layers.get(repeat) ?? 0;
    const step = (by, sign, title) =>
      element("button", {
        id: `step-${repeat.start}-${by}`,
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
    if (this.chosen !== null && this.layout.cellOf(this.chosen).repeat === repeat) {
      this.onChoose(this.chosen + by * repeat.period);
    } else {
      this.layers.set(repeat, (this.layers.get(repeat) ?? 0) + by);
      this.draw();
    }
  }
}

function kernelWord(kernel) {
  return kernel.startsWith("none") ? "no kernel" : kernel;
}
