// Which samples count, and for how much.

const STATES = ["running", "runnable", "blocked"];

/** Each sample's weight within the selection. @type {Float64Array} */
let selected;

/** A wait counts for its part inside the range. */
function select() {
  const { end, part } = samples;
  const [weight, leaf, [from, to]] = [isCounting() ? samples.extra : samples.weight, shaped.leaf, range()];
  const [hasWaits, measure] = [Boolean(facts.waits), currentMeasure()];
  const isShown = Uint8Array.from([0, 1, 2, 3], (it) => Number(hasWaits ? !state.hide.includes(`${it}`) : (it & measure) === measure));
  selected = (selected ?? new Float64Array(end.length)).fill(0);
  for (const thread of chosenThreads()) {
    const last = facts.firstSamples[thread + 1];
    for (let at = firstFrom(end, from, facts.firstSamples[thread], last); at < last; at++) {
      if (!isShown[part[at]] || leaf[at] < 0) continue;
      if (hasWaits && part[at] > 0) selected[at] = Math.max(0, Math.min(end[at], to) - Math.max(end[at] - weight[at], from));
      else if (end[at] < to) selected[at] = weight[at];
    }
  }
  shaped.isSummed = byLine.isSummed = false;
}

/** For each function, whether the search finds it; null without a search. @type {?Uint8Array} */
let matches = null;
/** The nodes of those functions that have weight, in order. @type {number[]} */
let matchingNodes = [];
/** @type {string[] | undefined} */
let lowerNames;

function search() {
  const term = state.search.toLowerCase();
  const names = () => (lowerNames ??= facts.code.names.map((it) => it.toLowerCase()));
  matches = term ? Uint8Array.from(names(), (it) => Number(it.includes(term))) : null;
  matchingNodes = matches ? nodesAmong(matches) : [];
}
