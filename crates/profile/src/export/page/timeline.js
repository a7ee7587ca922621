// A track for each process and thread, on which a range of time is selected.

const STATES = [["running", "#f08a3c"], ["runnable", "#a98be8"], ["blocked", "#5cbdb5"]];
const BINS = 700;
const MAX_TRACKS = 150;
/** With no more threads than this, all are shown from the start. */
const FEW_THREADS = 16;

/** @typedef {{id: string, label: string, threads: number[], tracks?: Track[]}} Track */
/** The numbers of each thread's samples. @type {number[][]} */
let samplesOf;
/** @type {Map<string, Track>} */
const tracksById = new Map();

/** @param {Track} track */
function drawTrack(track) {
  const [bins, width] = [STATES.map(() => new Float64Array(BINS)), facts.duration / BINS];
  const bin = (time) => Math.min(Math.max(Math.floor(time / width), 0), BINS - 1);
  for (const thread of track.threads) {
    for (const at of samplesOf[thread]) {
      const [end, weight, into] = [samples.end[at], samples.weight[at], bins[samples.state[at]]];
      if (!facts.isTime) into[bin(end)] += weight;
      else for (let to = bin(end - weight); to <= bin(end); to++) into[to] += Math.max(0, Math.min(end, (to + 1) * width) - Math.max(end - weight, to * width));
    }
  }
  const sums = bins[0].map((running, at) => running + bins[1][at] + bins[2][at]);
  // A sample can overlap a short wait, but no thread has more time than has passed.
  const full = facts.isTime ? Math.min(Math.max(...sums, width), width * track.threads.length) : Math.max(...sums, 1);
  const canvas = Object.assign(element("canvas", ""), { width: BINS, height: 19 });
  const pen = canvas.getContext("2d");
  const floors = new Float64Array(BINS).fill(19);
  STATES.forEach(([, colour], state) => {
    pen.fillStyle = colour;
    bins[state].forEach((weight, at) => weight > 0 && pen.fillRect(at, (floors[at] -= (19 * weight) / full), 1, (19 * weight) / full));
  });
  return canvas;
}

/** @param {Track[]} tracks @param {boolean} isOpen @returns {HTMLElement[]} */
function trackRows(tracks, isOpen) {
  const rows = tracks.slice(0, MAX_TRACKS).map((track) => {
    const label = Object.assign(element("button", "label", track.label), { title: `Show only ${track.label.trim()}` });
    label.dataset.track = track.id;
    label.onclick = () => change({ track: state.track === track.id ? "" : track.id });
    const fold = Object.assign(element("button", "fold"), { disabled: !(track.tracks?.length > 1), ariaLabel: "Threads" });
    const below = element("div", "");
    const setOpen = (open) => {
      [fold.ariaExpanded, fold.textContent] = [open, open ? "▾" : "▸"];
      below.replaceChildren(...(open ? trackRows(track.tracks, false) : []));
    };
    fold.onclick = () => setOpen(fold.ariaExpanded !== "true");
    if (!fold.disabled) setOpen(isOpen);
    return element("div", "", element("div", "track", element("span", "", fold, label), drawTrack(track)), below);
  });
  return [...rows, ...andMore(tracks.length - rows.length)];
}

/** @param {{label: string, heights: number[]}} counter */
function counterRow({ label, heights }) {
  const canvas = Object.assign(element("canvas", ""), { width: heights.length, height: 19 });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "#8a9bb5" });
  heights.forEach((percent, at) => pen.fillRect(at, 19, 1, -0.19 * percent));
  return Object.assign(element("div", "track counter", element("span", "", label), canvas), { title: label });
}

/** The selected range in nanoseconds. */
const range = () => [state.from ? 1e9 * state.from : -Infinity, state.to ? 1e9 * state.to : Infinity];

/** @param {number} from @param {number} to */
function showRange(from, to) {
  const percent = (time) => 100 * Math.min(Math.max(time / facts.duration, 0), 1);
  byId("selection").hidden = from === -Infinity && to === Infinity;
  Object.assign(byId("selection").style, { left: `${percent(from)}%`, right: `${100 - percent(to)}%` });
}

/** @param {number} from @param {number} to */
function selectRange(from, to) {
  const seconds = (time) => `${Number((time / 1e9).toFixed(6))}`;
  change({ from: from > 0 ? seconds(from) : "", to: to < facts.duration ? seconds(to) : "" });
}

/** Returns whether the key means something here. @param {string} key */
function rangeKey(key) {
  const [from, to] = range().map((time) => Math.min(Math.max(time, 0), facts.duration));
  const step = (to - from) / 4;
  const [back, on] = [Math.min(step, from), Math.min(step, facts.duration - to)];
  const moved = { ArrowLeft: [from - back, to - back], ArrowRight: [from + on, to + on], "+": [from + step, to - step], "-": [from - 2 * step, to + 2 * step] }[key];
  if (moved) selectRange(...moved);
  return Boolean(moved);
}

function startTimeline() {
  samplesOf = facts.threads.map(() => []);
  samples.thread.forEach((thread, at) => samplesOf[thread].push(at));
  /** @type {Track[]} */
  const processes = facts.processes.map(({ pid, name, threads }) => {
    const ofThread = ({ tid, name, numbers }) => ({ id: `t${tid}.${numbers[0]}`, label: `   ${name} (${tid})`, threads: numbers });
    const tracks = threads.map(ofThread);
    return { id: `p${pid}.${tracks[0].threads[0]}`, label: `${name} (${pid})`, threads: tracks.flatMap((it) => it.threads), tracks };
  });
  processes.flatMap((it) => [it, ...it.tracks]).forEach((track) => tracksById.set(track.id, track));
  const all = { id: "", label: "All", threads: [...facts.threads.keys()] };
  byId("tracks").replaceChildren(...trackRows([...(processes.length > 1 ? [all] : []), ...processes], facts.threads.length <= FEW_THREADS));
  byId("tracks").append(...facts.counters.map(counterRow));
  byId("timeline").style.setProperty("--gutter", `${byId("tracks").offsetWidth - byId("tracks").clientWidth}px`);

  const decade = 10 ** Math.floor(Math.log10(facts.duration / 5));
  const step = decade * ([5, 2, 1].find((it) => facts.duration / (decade * it) >= 5) ?? 1);
  for (let time = 0; time < facts.duration; time += step) {
    byId("axis").appendChild(element("span", "", time ? timeText(time) : "0")).style.left = `${(100 * time) / facts.duration}%`;
  }
  const area = byId("range");
  const timeAt = (event) => (facts.duration * (event.clientX - area.getBoundingClientRect().left)) / area.clientWidth;
  area.onwheel = (event) => byId("tracks").scrollBy(0, event.deltaY);
  area.onpointerdown = (start) => {
    const dragged = (event) => [timeAt(start), timeAt(event)].sort((a, b) => a - b);
    area.setPointerCapture(start.pointerId);
    area.onpointermove = (event) => showRange(...dragged(event));
    area.onpointerup = (event) => {
      area.onpointermove = area.onpointerup = null;
      selectRange(...(Math.abs(event.clientX - start.clientX) > 2 ? dragged(event) : [0, Infinity]));
    };
  };
}
