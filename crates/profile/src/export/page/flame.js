// The flame graph. Only the rows in sight are drawn.

const ROW = 18;
const COLOURS = {
  user: [28, 90, 70], kernel: [212, 72, 75], language: [112, 44, 68], jit: [64, 50, 66], stub: [64, 50, 66],
  process: [0, 0, 82], cut_off: [346, 80, 76], gap: [346, 80, 76],
};

/** @typedef {{branch: Branch, x: number, width: number, depth: number, above: ?Box}} Box */
/** By depth, from left to right. @type {Box[][]} */
let flameRows = [];
/** Where the keys are. @type {?Box} */
let flameCursor = null;

/** @param {Branch} root @param {number[]} zoom the functions that lead to the box that fills the width */
function layOutFlame(root, zoom) {
  const width = byId("flame").clientWidth;
  let focus = { branch: root, x: 0, width, depth: 0, above: null };
  flameRows = [[focus]];
  for (const fn of zoom) {
    const branch = focus.branch.children().find((it) => it.fn === fn);
    if (!branch) break;
    flameRows.push([(focus = { branch, x: 0, width, depth: focus.depth + 1, above: focus })]);
  }
  flameCursor = focus;
  flameRows.focus = focus;
  const view = byId("flame");
  growFlame(focus.depth + 1);
  view.scrollTop = Math.max(0, (focus.depth - 4) * ROW);
  drawFlame();
}

/** Lays out rows down to a depth, and some more, so that there is always further to scroll. */
function growFlame(depth) {
  const view = byId("flame");
  const scale = view.clientWidth / (flameRows.focus.branch.total || 1);
  while (flameRows.length < depth + view.clientHeight / ROW + 6 && flameRows.at(-1).length > 0) {
    const row = [];
    for (const above of flameRows.at(-1)) {
      let x = above.x;
      for (const branch of above.branch.children()) {
        const width = branch.total * scale;
        if (width >= 1) row.push({ branch, x, width, depth: above.depth + 1, above });
        x += width;
      }
    }
    flameRows.push(row);
  }
  byId("flame-height").style.height = `${Math.max(flameRows.length * ROW, view.clientHeight)}px`;
}

/** The end of a name tells most. @param {number} fn @param {number} pixels */
function flameLabel(fn, pixels) {
  const letters = pixels / 6.6;
  if (nameOf(fn).length <= letters) return nameOf(fn);
  const scopes = shortNameOf(fn).split(/(?<=::|\.)/);
  while (scopes.length > 1 && scopes.join("").length > letters) scopes.shift();
  const label = scopes.join("");
  return label.length <= letters ? label : `${label.slice(0, letters - 1)}…`;
}

function drawFlame() {
  const view = byId("flame");
  const canvas = view.querySelector("canvas");
  const first = Math.floor(view.scrollTop / ROW);
  growFlame(first);
  [canvas.width, canvas.height] = [view.clientWidth * devicePixelRatio, view.clientHeight * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  for (const box of flameRows.slice(first, first + view.clientHeight / ROW + 2).flat()) {
    const { fn } = box.branch;
    const [y, [hue, saturation, light]] = [box.depth * ROW - view.scrollTop, COLOURS[kindOf(fn)] ?? COLOURS.user];
    const shade = (Math.imul(fn, 0x9e3779b1) >>> 28) - 8;
    pen.globalAlpha = box.depth < flameRows.focus.depth ? 0.7 : 1;
    pen.fillStyle = matches?.[fn] ? "#dc86f2" : `hsl(${hue + shade} ${saturation}% ${light + shade / 3}%)`;
    pen.fillRect(box.x, y, Math.max(box.width - 1, 0.7), ROW - 1);
    pen.fillStyle = "#14161a";
    if (box.width > 26) pen.fillText(flameLabel(fn, box.width - 6), box.x + 3, y + 13, box.width - 6);
    if (box === flameCursor && box.depth > 0) {
      [pen.strokeStyle, pen.lineWidth] = ["#1f5fd0", 2];
      pen.strokeRect(box.x + 1, y + 1, Math.max(box.width - 3, 1), ROW - 3);
    }
  }
}

/** @param {MouseEvent} event */
function boxAt(event) {
  const row = flameRows[Math.floor((event.offsetY + byId("flame").scrollTop) / ROW)];
  return row?.find((box) => box.x <= event.offsetX && event.offsetX < box.x + box.width);
}

/** @param {Box} box */
function zoomInto(box) {
  const zoom = [];
  for (let at = box; at.above; at = at.above) zoom.push(at.branch.fn);
  change({ zoom: zoom.reverse().join("."), fn: box.branch.fn < 0 ? "" : `${box.branch.fn}` });
}

/** Returns whether the key means something here. @param {string} key */
function flameKey(key) {
  const [box, view] = [flameCursor, byId("flame")];
  if (key === "Enter") return zoomInto(box), true;
  const row = flameRows[box.depth];
  const widest = (flameRows[box.depth + 1] ?? []).filter((it) => it.above === box).sort((a, b) => b.width - a.width)[0];
  const moves = { ArrowUp: box.above, ArrowDown: widest, ArrowLeft: row[row.indexOf(box) - 1], ArrowRight: row[row.indexOf(box) + 1] };
  if (!(key in moves)) return false;
  flameCursor = moves[key] ?? box;
  const y = flameCursor.depth * ROW;
  view.scrollTop = Math.min(Math.max(view.scrollTop, y + 2 * ROW - view.clientHeight), y);
  tell(flameCursor.branch);
  drawFlame();
  return true;
}

function startFlame() {
  const canvas = byId("flame").querySelector("canvas");
  byId("flame").onscroll = drawFlame;
  canvas.onclick = (event) => boxAt(event) && zoomInto(boxAt(event));
  canvas.onmousemove = (event) => boxAt(event) && tell(boxAt(event).branch);
}
