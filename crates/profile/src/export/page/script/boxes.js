// Rows of boxes on a canvas, for the flame graph and the flame chart. Only the rows in sight are laid out and drawn.

const ROW = 18;
/** The width of an average letter, in pixels. */
const LETTER = 6.4;
/** Hue, saturation and lightness by a function's kind. @type {Record<string, number[]>} */
const COLOURS = {
  user: [28, 90, 70], kernel: [212, 72, 75], language: [112, 44, 68], jit: [64, 50, 66], stub: [64, 50, 66],
  process: [0, 0, 82], cut_off: [346, 80, 76], gap: [346, 80, 76],
};
const STATE_COLOURS = ["#f08a3c", "#b9a0ee", "#6cc7bf"];
const [MATCH_COLOUR, CALLER_COLOUR, NARROW_COLOUR, INK] = ["#dc86f2", "#e4dfd8", "#b9bcc2", "#14161a"];

/**
 * @typedef {object} Box
 * @property {number} x
 * @property {number} width
 * @property {?Box} above
 * @property {number} fn
 * @property {string} [label] In place of its function's name.
 * @property {() => [string, number][]} paint Colours, each with its part of the width.
 * @property {() => string} words
 * @property {() => Box[]} children
 * @property {() => void} [enter]
 */

/** @param {number} fn */
function colourOf(fn) {
  const [[hue, saturation, light], shade] = [COLOURS[kindOf(fn)] ?? COLOURS.user, (Math.imul(fn, 0x9e3779b1) >>> 28) - 8];
  return `hsl(${hue + shade} ${saturation}% ${light + shade / 3}%)`;
}

class BoxView {
  /** @param {string} id */
  constructor(id) {
    this.view = byId(id);
    this.canvas = element("canvas", "");
    this.spacer = this.view.appendChild(element("div", "", this.canvas));
    /** By depth, from left to right. @type {Box[][]} */
    this.rows = [];
    /** Where the keys are, as a depth and a box. @type {?[number, Box]} */
    this.cursor = null;
    this.view.onscroll = () => this.draw();
    this.canvas.onclick = (event) => this.boxAt(event)?.enter?.();
    this.canvas.onmousemove = (event) => tell(this.boxAt(event)?.words());
    this.canvas.onmouseleave = () => tell();
  }

  /** @param {Box[]} chain from the root to the box that fills the width */
  show(chain) {
    this.rows = chain.map((it) => [it]);
    this.cursor = [chain.length - 1, chain[chain.length - 1]];
    this.grow(chain.length);
    this.view.scrollTop = Math.max(0, (chain.length - 5) * ROW);
    this.draw();
  }

  /** Lays out a screen below a depth, and some more, so that there is always further to scroll. @param {number} depth */
  grow(depth) {
    const { rows, view } = this;
    const height = view.clientHeight;
    while (rows.length < depth + height / ROW + 3 && rows[rows.length - 1].length > 0) rows.push(rows[rows.length - 1].flatMap((it) => it.children()));
    this.spacer.style.height = `${Math.max(rows.length * ROW, height)}px`;
  }

  draw() {
    const { view, canvas } = this;
    if (this.rows.length === 0 || view.hidden) return;
    const [top, width, height] = [view.scrollTop, view.clientWidth, view.clientHeight];
    const first = Math.floor(top / ROW);
    this.grow(first);
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = penOf(canvas);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    this.rows.slice(first, first + height / ROW + 2).forEach((row, at) => row.forEach((box) => this.drawBox(pen, box, (first + at) * ROW - top)));
  }

  /** @param {CanvasRenderingContext2D} pen @param {Box} box @param {number} y */
  drawBox(pen, box, y) {
    const inner = Math.max(box.width - 1, 0.7);
    let x = box.x;
    for (const [colour, part] of matches?.[box.fn] ? /** @type {[string, number][]} */ ([[MATCH_COLOUR, 1]]) : box.paint()) {
      pen.fillStyle = colour;
      pen.fillRect(x, y, inner * part, ROW - 1);
      x += inner * part;
    }
    const letters = Math.floor((box.width - 6) / LETTER);
    const label = letters < 3 ? "" : (box.label?.slice(0, letters) ?? fittedName(box.fn, letters));
    pen.fillStyle = INK;
    if (label) pen.fillText(label, box.x + 3, y + 13, box.width - 6);
    if (box === this.cursor?.[1] && box.above) {
      [pen.strokeStyle, pen.lineWidth] = ["#1f5fd0", 2];
      pen.strokeRect(box.x + 1, y + 1, Math.max(box.width - 3, 1), ROW - 3);
    }
  }

  /** @param {MouseEvent} event */
  boxAt(event) {
    const row = this.rows[Math.floor((event.offsetY + this.view.scrollTop) / ROW)];
    return row?.find((box) => box.x <= event.offsetX && event.offsetX < box.x + box.width);
  }

  /** @param {number} depth @param {?Box} [box] */
  moveTo(depth, box) {
    if (!box) return;
    this.cursor = [depth, box];
    this.view.scrollTop = clamp(this.view.scrollTop, (depth + 2) * ROW - this.view.clientHeight, depth * ROW);
    tell(box.words());
    this.draw();
  }

  /** @param {number} step 1 for the next, or -1 */
  nextMatch(step) {
    const all = this.rows.flatMap((row, depth) => row.filter((it) => matches?.[it.fn]).map((box) => ({ depth, box })));
    const next = all.at((all.findIndex((it) => it.box === this.cursor?.[1]) + step) % (all.length || 1));
    if (next) this.moveTo(next.depth, next.box);
  }

  /** Returns whether the key means something here. @param {string} key */
  onKey(key) {
    if (!this.cursor) return false;
    const [depth, box] = this.cursor;
    const [row, callees] = [this.rows[depth], (this.rows[depth + 1] ?? []).filter((it) => it.above === box)];
    if (key === "Enter") box.enter?.();
    else if (key === "ArrowUp") this.moveTo(depth - 1, box.above);
    else if (key === "ArrowDown") this.moveTo(depth + 1, callees.sort((a, b) => b.width - a.width)[0]);
    else if (key === "ArrowLeft" || key === "ArrowRight") this.moveTo(depth, row[row.indexOf(box) + (key === "ArrowLeft" ? -1 : 1)]);
    else return false;
    return true;
  }
}
