// The flame chart: one thread's stacks in the order of time. Each column of pixels shows one sample.

const chart = new BoxView("chart");

/** Of the chosen threads, the one that ran the most, or else waited the most. */
function chartedThread() {
  const threads = new Set(chosenThreads());
  const work = (/** @type {Track} */ track) => {
    let sum = 0;
    for (const thread of track.threads) {
      const last = facts.firstSamples[thread + 1];
      for (let at = facts.firstSamples[thread]; at < last; at++) sum += facts.waits && samples.part[at] > 0 ? selected[at] / 1e6 : selected[at];
    }
    return sum;
  };
  const candidates = processTracks.flatMap((it) => it.tracks).filter((it) => threads.has(it.threads[0]));
  return candidates.map((track) => ({ track, work: work(track) })).sort((a, b) => b.work - a.work)[0]?.track;
}

/** Where a sample starts. One that is no time, or follows another closely, reaches back to that. @param {number} at @param {number} thread */
function startOf(at, thread) {
  const [{ end, weight }, isFirst] = [samples, at === facts.firstSamples[thread]];
  if (!isTime()) return isFirst ? end[at] - 1 : Math.max(end[at - 1], end[at] - facts.duration / 100);
  return !isFirst && end[at] - end[at - 1] < 1.5 * weight[at] ? end[at - 1] : end[at] - weight[at];
}

/** Each column's sample or -1, and where that starts. @param {number[]} threads @param {number} width */
function chartColumns(threads, width) {
  const [[from, to], shown, starts] = [finiteRange(), new Int32Array(width).fill(-1), new Float64Array(width)];
  const scale = width / (to - from);
  for (const thread of threads) {
    const last = facts.firstSamples[thread + 1];
    for (let at = firstFrom(samples.end, from, facts.firstSamples[thread], last); at < last; at++) {
      if (selected[at] === 0) continue;
      const start = startOf(at, thread);
      const [left, right] = [Math.max(Math.round((start - from) * scale), 0), Math.round((samples.end[at] - from) * scale)];
      // One that is narrower than a column gets that only if no other has it.
      const [first, end] = left < right ? [left, right] : shown[Math.min(left, width - 1)] < 0 ? [Math.min(left, width - 1), left + 1] : [0, 0];
      if (first === end) continue;
      shown.fill(at, first, end);
      starts.fill(start, first, end);
    }
  }
  return { shown, starts };
}

/** A sample's functions, outermost first. A wait ends with its state, counting down from -2. @param {number} at */
function stackOf(at) {
  const stack = facts.waits && samples.part[at] > 0 ? [-1 - samples.part[at]] : [];
  for (let node = shaped.leaf[at]; node > 0; node = shaped.parent[node]) stack.push(shaped.key[node]);
  return stack.reverse();
}

/** The colours of the states of some columns' samples, each with its part of them. @param {Int32Array} shown */
function stripes(shown) {
  /** @type {[string, number][]} */
  const all = [];
  for (const at of shown) {
    const [colour, last] = [STATE_COLOURS[samples.part[at]], all.at(-1)];
    if (last?.[0] === colour) last[1] += 1 / shown.length;
    else all.push([colour, 1 / shown.length]);
  }
  return all;
}

function showChart() {
  const [track, width] = [chartedThread(), chart.view.clientWidth];
  const { shown, starts } = chartColumns(track?.threads ?? [], width);
  /** @type {number[][]} */
  const stacks = [];
  shown.forEach((at, x) => stacks.push(at < 0 ? [] : at === shown[x - 1] ? stacks[x - 1] : stackOf(at)));
  /** @param {Box} above @param {number} depth */
  const callees = (above, depth) => {
    const [boxes, last] = [/** @type {Box[]} */ ([]), above.x + above.width];
    for (let x = above.x, end = x; x < last; x = end) {
      while (end < last && stacks[end][depth] === stacks[x][depth]) end++;
      if (depth < stacks[x].length) boxes.push(call(above, depth, x, end));
    }
    return boxes;
  };
  /** @param {Box} above @param {number} depth @param {number} x @param {number} end @returns {Box} */
  const call = (above, depth, x, end) => {
    const [fn, from, to] = [stacks[x][depth], Math.max(starts[x], 0), samples.end[shown[end - 1]]];
    const label = fn < 0 ? `[${STATES[-1 - fn]}]` : undefined;
    /** @type {Box} */
    const box = {
      x, width: end - x, above, fn, label,
      paint: () => (facts.waits ? stripes(shown.subarray(x, end)) : [[colourOf(fn), 1]]),
      words: () => `${label ?? nameOf(fn)}   about ${timeText(to - from)} in view, from ${timeText(from)}; neighbouring calls look like one`,
      children: () => callees(box, depth + 1),
      enter: () => change({ ...rangeWords(from + 1, to + 1), ...(fn >= 0 && { fn: `${fn}` }) }),
    };
    return box;
  };
  const label = track ? `${track.label.trim()}, from ${finiteRange().map(timeText).join(" to ")}. Click a track for another thread.` : "No samples";
  /** @type {Box} */
  const root = { x: 0, width, above: null, fn: -1, label, paint: () => [[colourOf(-1), 1]], words: () => label, children: () => callees(root, 0), enter: () => change({ from: "", to: "" }) };
  chart.show([root]);
}
