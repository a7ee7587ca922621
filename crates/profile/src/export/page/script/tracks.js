// A track for each process, thread and counter.

const [BINS, TRACK_ROW] = [700, 20];
const MAX_TRACKS = 150;
/** With no more threads than this, all are shown from the start. */
const FEW_THREADS = 16;

/** @typedef {{id: string, label: string, threads: number[], tracks: Track[]}} Track */
/** @type {Track[]} */
let processTracks = [];
/** @type {Map<string, Track>} */
const tracksById = new Map();
/** What draws each row, and the span that it has drawn. @type {{draw?: () => void, span: string}[]} */
let trackRows = [];

const allThreads = () => Array.from({ length: facts.firstSamples.length - 1 }, (_, at) => at);
const chosenThreads = () => tracksById.get(state.track)?.threads ?? allThreads();

function listTracks() {
  processTracks = facts.processes.map(({ pid, name, threads }) => {
    const tracks = threads.map((it) => ({ id: `t${it.tid}.${it.numbers[0]}`, label: `   ${it.name} (${it.tid})`, threads: it.numbers, tracks: [] }));
    return { id: `p${pid}.${tracks[0].threads[0]}`, label: `${name} (${pid})`, threads: tracks.flatMap((it) => it.threads), tracks };
  });
  processTracks.flatMap((it) => [it, ...it.tracks]).forEach((track) => tracksById.set(track.id, track));
}

/** The weight in each bin, by state. @param {Track} track */
function binned(track) {
  const [[from, to], bins, { end, weight, part }] = [timelineSpan(), STATES.map(() => new Float64Array(BINS + 1)), samples];
  const [scale, spreads, hasWaits, measure] = [BINS / (to - from), isTime(), Boolean(facts.waits), currentMeasure()];
  for (const thread of track.threads) {
    const last = facts.firstSamples[thread + 1];
    for (let at = firstFrom(end, from, facts.firstSamples[thread], last); at < last; at++) {
      const into = bins[hasWaits ? part[at] : 0];
      const right = (end[at] - from) * scale;
      const left = spreads ? right - weight[at] * scale : right;
      if (left > BINS || (part[at] & measure) !== measure) continue;
      if (left >= 0 && (left | 0) === (right | 0)) into[left | 0] += weight[at];
      else for (let bin = Math.max(left, 0) | 0; bin < right && bin < BINS; bin++) into[bin] += (Math.min(right, bin + 1) - Math.max(left, bin)) / scale;
    }
  }
  return bins;
}

/** @param {Track} track @param {CanvasRenderingContext2D} pen */
function drawTrack(track, pen) {
  const [bins, [from, to], height] = [binned(track), timelineSpan(), TRACK_ROW - 1];
  const [most, width] = [Math.max(...bins[0].map((running, at) => running + bins[1][at] + bins[2][at])), (to - from) / BINS];
  // A sample can overlap a short wait, but no thread has more time than has passed.
  const full = isTime() ? clamp(most, width, width * track.threads.length) : Math.max(most, 1);
  const floors = new Float64Array(BINS + 1).fill(height);
  bins.forEach((weights, state) => {
    pen.fillStyle = STATE_COLOURS[state];
    weights.forEach((weight, at) => weight > 0 && pen.fillRect(at, (floors[at] -= (height * weight) / full), 1, (height * weight) / full));
  });
}

/** @param {number[]} heights @param {CanvasRenderingContext2D} pen */
function drawCounter(heights, pen) {
  const [from, to] = timelineSpan().map((time) => (time * heights.length) / facts.duration);
  pen.fillStyle = "#8a9bb5";
  for (let bin = 0; bin < BINS; bin++) {
    const [first, last] = [bin, bin + 1].map((it) => from + ((to - from) * it) / BINS);
    pen.fillRect(bin, TRACK_ROW - 1, 1, (Math.max(...heights.slice(first, Math.ceil(last)), 0) * (1 - TRACK_ROW)) / 100);
  }
}

/** @param {HTMLElement} labels @param {(pen: CanvasRenderingContext2D) => void} draw */
function addTrackRow(labels, draw) {
  const canvas = element("canvas", "");
  trackRows.push({ draw: () => draw(penOf(Object.assign(canvas, { width: BINS, height: TRACK_ROW - 1 }))), span: "" });
  return byId("tracks").appendChild(element("div", "track", labels, canvas));
}

/** @param {string} id */
const toggleTrack = (id) => change({ track: state.track === id ? "" : id });

/** @param {Track[]} tracks */
function addTracks(tracks) {
  const opensItself = facts.firstSamples.length <= FEW_THREADS + 1;
  for (const track of tracks.slice(0, MAX_TRACKS)) {
    const label = refocused(button(track.label, `Show only ${track.label.trim()}`, () => toggleTrack(track.id)), `track ${track.id}`);
    const [canOpen, isOpen] = [track.tracks.length > 1, opensItself !== itemsOf(state.tracks).includes(track.id)];
    const fold = refocused(button(!canOpen ? "" : isOpen ? "▾" : "▸", "Threads", () => change({ tracks: toggled(state.tracks, track.id) })), `fold ${track.id}`);
    Object.assign(fold, { className: "fold", disabled: !canOpen, ariaExpanded: canOpen ? `${isOpen}` : null });
    label.className = "label";
    addTrackRow(element("span", "", fold, label), (pen) => drawTrack(track, pen)).dataset.track = track.id;
    if (canOpen && isOpen) addTracks(track.tracks);
  }
  for (const more of andMore(tracks.length - MAX_TRACKS)) {
    byId("tracks").append(more);
    trackRows.push({ span: "" });
  }
}

function layOutTracks() {
  const [view, top] = [byId("tracks"), byId("tracks").scrollTop];
  const addCounter = (/** @type {Facts["counters"][0]} */ { label, heights }) =>
    Object.assign(addTrackRow(element("span", "", label), (pen) => drawCounter(heights, pen)), { title: label }).classList.add("counter");
  trackRows = [];
  view.replaceChildren();
  // The size of the heap matters more than who allocated.
  const [first, rest] = facts.memory ? [facts.counters.slice(0, 1), facts.counters.slice(1)] : [[], facts.counters];
  first.forEach(addCounter);
  addTracks([...(processTracks.length > 1 ? [{ id: "", label: "All", threads: allThreads(), tracks: [] }] : []), ...processTracks]);
  rest.forEach(addCounter);
  view.scrollTop = top;
}

/** Draws those in sight that are out of date. */
function drawTracks() {
  const [view, span] = [byId("tracks"), `${timelineSpan()} ${currentMeasure()}`];
  for (const row of trackRows.slice(view.scrollTop / TRACK_ROW, Math.ceil((view.scrollTop + view.clientHeight) / TRACK_ROW))) {
    if (row.span !== span) row.draw?.();
    row.span = span;
  }
}
