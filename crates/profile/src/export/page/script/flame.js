// The flame graph.

/** Boxes of fewer pixels are drawn as one with their like. */
const NARROW = 1.5;

const flame = new BoxView("flame");

/** @param {Branch} branch @returns {[string, number][]} */
function paintOf(branch) {
  if (facts.comparison) {
    const sums = branch.sums();
    const measure = tellingMeasure(sums);
    return [[verdictColour(judge(sums, measure), sums[measure]), 1]];
  }
  if (!facts.waits) return [[colourOf(branch.fn), 1]];
  return byState(branch.sums().total).map((time, at) => [STATE_COLOURS[at], time / branch.weight]);
}

/** @param {Box} above @param {number} x @param {Branch[]} narrow @param {number} scale @returns {Box} */
function lumpBox(above, x, narrow, scale) {
  const weight = narrow.reduce((sum, it) => sum + it.weight, 0);
  const label = `${narrow.length.toLocaleString("en")} more`;
  const words = () => `${label}, each too narrow to draw: ${shareText(weight)}. Zoom in, or open the call tree.`;
  return { x, width: weight * scale, above, fn: -1, label, words, paint: () => [[NARROW_COLOUR, 1]], children: () => [] };
}

/** @param {Branch} branch @param {?Box} above @param {number} x @param {number} width @returns {Box} */
function flameBox(branch, above, x, width) {
  /** @type {[string, number][] | undefined} */
  let paint;
  /** @type {Box} */
  const box = {
    x, width, above, fn: branch.fn,
    paint: () => (paint ??= paintOf(branch)),
    words: () => sumsText(branch.sums()),
    enter() {
      const zoom = [];
      for (let at = box; at.above; at = at.above) zoom.push(at.fn);
      change({ zoom: zoom.reverse().join("."), fn: branch.fn < 0 ? "" : `${branch.fn}` });
    },
    children() {
      const [scale, narrow, boxes] = [width / (branch.weight || 1), /** @type {Branch[]} */ ([]), /** @type {Box[]} */ ([])];
      let left = x;
      for (const child of branch.children()) {
        if (child.weight * scale < NARROW) narrow.push(child);
        else left += boxes[boxes.push(flameBox(child, box, left, child.weight * scale)) - 1].width;
      }
      const lump = lumpBox(box, left, narrow, scale);
      return lump.width >= 0.5 ? [...boxes, lump] : boxes;
    },
  };
  return box;
}

/** @param {Branch} branch */
function showFlame(branch) {
  const chain = [flameBox(branch, null, 0, flame.view.clientWidth)];
  for (const fn of state.zoom ? state.zoom.split(".").map(Number) : []) {
    const [above, child] = [chain[chain.length - 1], branch.children().find((it) => it.fn === fn)];
    if (!child) break;
    above.paint = () => [[CALLER_COLOUR, 1]];
    chain.push(flameBox((branch = child), above, 0, above.width));
  }
  flame.show(chain);
}
