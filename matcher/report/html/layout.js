// Place boxes in rows, top to bottom. A folded repeat shows the boxes of its first layer.

const BOX = { widest: 178, narrowest: 124, height: 48, gap: 12 };
const ROW_PITCH = 72;
const REPEAT_HEAD = 30;
const MARGIN = 16;
const MAX_COLUMNS = 3;
const LANES = { count: 8, pitch: 7 };

// As many columns as `room` has place for, so that nothing lies beyond its edge.
function layOut(boxes, repeats, room) {
  const usable = room - 2 * MARGIN - LANES.count * LANES.pitch + BOX.gap;
  const most = Math.max(1, Math.min(MAX_COLUMNS, Math.floor(usable / (BOX.narrowest + BOX.gap))));
  const boxWidth = Math.max(BOX.narrowest, Math.min(BOX.widest, Math.floor(usable / most) - BOX.gap));
  const repeatOf = new Array(boxes.length);
  for (const repeat of repeats)
    repeatOf.fill(repeat, repeat.start, repeat.start + repeat.period * repeat.times);
  const layerOf = (at) => (repeatOf[at] ? Math.floor((at - repeatOf[at].start) / repeatOf[at].period) : 0);
  const firstLike = (at) => at - layerOf(at) * (repeatOf[at]?.period ?? 0);

  const cells = new Map();
  boxes.forEach((box, at) => {
    if (!layerOf(at)) cells.set(at, { at, repeat: repeatOf[at], sources: new Set(), readers: [] });
    const cell = cells.get(firstLike(at));
    for (const from of box.sources) {
      const betweenLayers = repeatOf[from] === repeatOf[at] && layerOf(from) !== layerOf(at);
      if (!betweenLayers) cell.sources.add(cells.get(firstLike(from)));
    }
  });
  const sections = [];
  for (const cell of cells.values()) {
    for (const source of cell.sources) source.readers.push(cell);
    if (!sections.length || sections.at(-1)[0].repeat !== cell.repeat) sections.push([]);
    sections.at(-1).push(cell);
  }

  const rowsBySection = sections.map((section) => rowsOf(section, most));
  const rows = rowsBySection.flat();
  const columns = rows.reduce((widest, row) => Math.max(widest, row.length), Math.min(2, most));
  const span = columns * (boxWidth + BOX.gap) - BOX.gap;
  const frames = [];
  let y = MARGIN;
  for (const section of rowsBySection) {
    const repeat = section[0][0].repeat;
    const top = y;
    if (repeat) y += REPEAT_HEAD;
    for (const row of section) {
      placeRow(row, y, span, boxWidth);
      y += ROW_PITCH;
    }
    if (repeat) {
      frames.push({ repeat, top: top - 6, bottom: y - 8 });
      y += 14;
    }
  }
  rows.forEach((row, number) => row.forEach((cell) => (cell.row = number)));
  const edges = route(rows, MARGIN + span + 12);
  const width = span + 2 * MARGIN + LANES.count * LANES.pitch;
  return {
    rows,
    cells: rows.flat(),
    cellOf: (at) => cells.get(firstLike(at)),
    layerOf,
    edges,
    frames,
    width,
    height: y,
  };
}

function rowsOf(section, columns) {
  const rank = new Map();
  const counts = [];
  const move = (cell, to) => {
    if (rank.has(cell)) counts[rank.get(cell)]--;
    counts[to] = (counts[to] ?? 0) + 1;
    rank.set(cell, to);
  };
  let firstFree = 0;
  for (const cell of section) {
    while (counts[firstFree] >= columns) firstFree++;
    let row = firstFree;
    for (const source of cell.sources) row = Math.max(row, (rank.get(source) ?? -1) + 1);
    while (counts[row] >= columns) row++;
    move(cell, row);
  }
  // Side branches sink to just above their first reader, which keeps edges short.
  for (const cell of [...section].reverse()) {
    const row =
      cell.readers.reduce((least, reader) => Math.min(least, rank.get(reader) ?? Infinity), Infinity) - 1;
    if (row < Infinity && cell.sources.size <= cell.readers.length && counts[row] < columns) move(cell, row);
  }
  const rows = counts.map(() => []);
  for (const cell of section) rows[rank.get(cell)].push(cell);
  return rows.filter((row) => row.length);
}

function placeRow(row, y, span, width) {
  const pitch = width + BOX.gap;
  const pull = (cell) =>
    [...cell.sources].reduce((sum, source) => sum + source.x, 0) / cell.sources.size || 0;
  row.sort((a, b) => pull(a) - pull(b));
  row.forEach((cell, column) => {
    cell.x = MARGIN + span / 2 + (column - (row.length - 1) / 2) * pitch;
    cell.y = y;
    cell.width = width;
  });
}

// An edge that skips rows runs down a lane beside the boxes. All those of one source share it.
function route(rows, firstLane) {
  const busyUntil = new Array(LANES.count).fill(0);
  const edges = [];
  for (const from of rows.flat()) {
    const lastRow = from.readers.reduce((last, reader) => Math.max(last, reader.row), 0);
    const free = busyUntil.findIndex((row) => row <= from.row);
    const lane = free < 0 ? busyUntil.indexOf(Math.min(...busyUntil)) : free;
    if (lastRow > from.row + 1) busyUntil[lane] = Math.max(busyUntil[lane], lastRow);
    for (const to of from.readers) {
      edges.push({ from, to, lane: to.row > from.row + 1 ? firstLane + lane * LANES.pitch : null });
    }
  }
  return edges;
}

function pathOf({ from, to, lane }) {
  const [start, end] = [from.y + BOX.height, to.y];
  const arrow = "m-3 -5l3 5l3 -5";
  if (lane === null) {
    const middle = (start + end - 5) / 2;
    return `M${from.x} ${start}C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${end - 5}v5${arrow}`;
  }
  const [out, back] = [from.x + from.width / 4, to.x + to.width / 4];
  return `M${out} ${start}v3q0 6 6 6H${lane - 6}q6 0 6 6V${end - 17}q0 6 -6 6H${back + 6}q-6 0 -6 6v5${arrow}`;
}
