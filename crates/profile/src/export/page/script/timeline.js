// The axis of time, and selecting a range on it. The timeline zooms to what is selected.

/** Beside a range, this part of its length is shown on either side. */
const MARGIN = 0.25;

/** What the timeline shows, in nanoseconds. @returns {[number, number]} */
function timelineSpan() {
  const [from, to] = finiteRange();
  return [Math.max(from - MARGIN * (to - from), 0), Math.min(to + MARGIN * (to - from), facts.duration)];
}

/** @param {number} time */
function percentAt(time) {
  const [from, to] = timelineSpan();
  return 100 * clamp((time - from) / (to - from), 0, 1);
}

/** @param {number} from @param {number} to */
function showRange(from, to) {
  byId("selection").hidden = from === -Infinity && to === Infinity;
  Object.assign(byId("selection").style, { left: `${percentAt(from)}%`, right: `${100 - percentAt(to)}%` });
}

function showAxis() {
  const [from, to] = timelineSpan();
  const decade = 10 ** Math.floor(Math.log10((to - from) / 5));
  const step = Math.max(decade * ([5, 2, 1].find((it) => (to - from) / (decade * it) >= 5) ?? 1), 1);
  const [unit, name] = to >= 1e9 ? [1e9, "s"] : [1e6, "ms"];
  const ticks = [];
  for (let time = Math.ceil(from / step) * step; time < to; time += step) {
    const text = `${(time / unit).toFixed(clamp(Math.round(Math.log10(unit / decade)), 0, 9))} ${name}`;
    ticks.push(Object.assign(element("span", "", time ? text : "0"), { style: `left: ${percentAt(time)}%` }));
  }
  byId("axis").replaceChildren(...ticks);
}

/** @param {boolean} isLaidOut whether its tracks are those that are there */
function showTimeline(isLaidOut) {
  if (!isLaidOut) layOutTracks();
  for (const row of findAll("[data-track]")) findAll(".label", row)[0].ariaPressed = `${state.track !== "" && row.dataset.track === state.track}`;
  showAxis();
  showRange(...range());
  drawTracks();
}

/** Returns whether the key means something here. @param {string} key */
function rangeKey(key) {
  const [from, to] = finiteRange();
  const step = (to - from) / 4;
  const [back, on] = [Math.min(step, from), Math.min(step, facts.duration - to)];
  /** @type {Record<string, [number, number]>} */
  const moves = { ArrowLeft: [from - back, to - back], ArrowRight: [from + on, to + on], "+": [from + step, to - step], "-": [from - 2 * step, to + 2 * step] };
  if (Object.hasOwn(moves, key)) change(rangeWords(...moves[key]), key);
  return Object.hasOwn(moves, key);
}

function startTimeline() {
  const [area, tracks] = [byId("range"), byId("tracks")];
  byId("timeline").hidden = Boolean(facts.comparison);
  byId("timeline").style.setProperty("--gutter", `${tracks.offsetWidth - tracks.clientWidth}px`);
  /** @param {PointerEvent} event */
  const timeAt = (event) => {
    const [from, to] = timelineSpan();
    return from + (to - from) * clamp((event.clientX - area.getBoundingClientRect().left) / area.clientWidth, 0, 1);
  };
  tracks.onscroll = drawTracks;
  area.onwheel = (event) => tracks.scrollBy(0, event.deltaY);
  area.onpointerdown = (start) => {
    /** @param {PointerEvent} event @returns {[number, number]} */
    const dragged = (event) => [Math.min(timeAt(start), timeAt(event)), Math.max(timeAt(start), timeAt(event))];
    area.setPointerCapture(start.pointerId);
    area.onpointermove = (event) => showRange(...dragged(event));
    area.onpointerup = (event) => {
      area.onpointermove = area.onpointerup = null;
      showRange(...range());
      if (Math.abs(event.clientX - start.clientX) > 2) return change(rangeWords(...dragged(event)));
      const id = document.elementsFromPoint(event.clientX, event.clientY).map((it) => it.getAttribute("data-track")).find((it) => it !== null);
      if (typeof id === "string") toggleTrack(id);
    };
  };
}
