// The profile, and the sums over the part of it that is selected.

/**
 * A tree in preorder: a node's descendants follow it, up to its `end`.
 * @typedef {{key: Uint32Array, parent: Uint32Array, end: Uint32Array, leaf: Uint32Array,
 *            self: Float64Array, total: Float64Array, isSummed: boolean}} Tree
 * @typedef {{fn: number, self: number, total: number, children: () => Branch[]}} Branch
 */

/** What `page/mod.rs` has written: names and notes, the samples' columns, and two trees. */
let facts, samples, /** @type {Tree} */ byFunction, /** @type {Tree} */ byLine;
/** Each sample's weight within the selection. @type {Float64Array} */
let selected;

async function unpack() {
  const text = atob(document.getElementById("data").textContent);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = await new Response(stream).arrayBuffer();
  let offset = 0;
  const column = (Type) => {
    const length = new Float64Array(bytes, offset, 1)[0];
    const array = new Type(bytes, offset + 8, length / Type.BYTES_PER_ELEMENT);
    offset += 8 + 8 * Math.ceil(length / 8);
    return array;
  };
  /** @returns {Tree} */
  const tree = () => {
    const [key, parent, leaf] = [column(Uint32Array), column(Uint32Array), column(Uint32Array)];
    const end = new Uint32Array(key.length);
    for (let node = key.length - 1; node >= 0; node--) {
      // It comes as the distance back.
      parent[node] = node - parent[node];
      end[node] ||= node + 1;
      end[parent[node]] ||= end[node];
    }
    return { key, parent, end, leaf, self: new Float64Array(key.length), total: new Float64Array(key.length), isSummed: false };
  };
  facts = JSON.parse(new TextDecoder().decode(column(Uint8Array)));
  samples = { end: column(Float64Array), weight: column(Float64Array), count: column(Uint32Array), thread: column(Uint32Array), state: column(Uint8Array) };
  [byFunction, byLine] = [tree(), tree()];
  selected = new Float64Array(samples.weight.length);
}

/**
 * Selects the samples of some threads and states between two times. A wait counts for its part inside.
 * @param {number} from @param {number} to @param {Uint8Array} threads @param {boolean[]} states
 */
function select(from, to, threads, states) {
  const { end, thread, state } = samples;
  const weight = isCounting() ? samples.count : samples.weight;
  for (let at = 0; at < selected.length; at++) {
    if (!threads[thread[at]] || !states[state[at]]) selected[at] = 0;
    else if (state[at] === 0) selected[at] = end[at] >= from && end[at] < to ? weight[at] : 0;
    else selected[at] = Math.max(0, Math.min(end[at], to) - Math.max(end[at] - weight[at], from));
  }
  byFunction.isSummed = byLine.isSummed = false;
}

/** @param {Tree} tree */
function summed(tree) {
  const { parent, leaf, self, total } = tree;
  if (!tree.isSummed) {
    self.fill(0);
    for (let at = 0; at < leaf.length; at++) self[leaf[at]] += selected[at];
    total.set(self);
    for (let node = total.length - 1; node > 0; node--) total[parent[node]] += total[node];
    tree.isSummed = true;
  }
  return tree;
}

const wholeWeight = () => summed(byFunction).total[0];

/**
 * The weights of `count` groups of nodes. A stack counts once for a group, however often it recurs.
 * @param {Tree} tree @param {number} count @param {Uint32Array | Int32Array} groups each node's, or -1
 */
function tally(tree, count, groups) {
  const { end, self, total } = summed(tree);
  const sums = { self: new Float64Array(count), total: new Float64Array(count) };
  const countedUntil = new Uint32Array(count);
  for (let node = 1; node < end.length; node = total[node] > 0 ? node + 1 : end[node]) {
    const group = groups[node];
    if (group < 0) continue;
    sums.self[group] += self[node];
    if (node >= countedUntil[group]) {
      sums.total[group] += total[node];
      countedUntil[group] = end[node];
    }
  }
  return sums;
}

/** The weights of a function under each of its callers, and of each of its callees. @param {number} fn */
function neighbours(fn) {
  const { key, parent, end, self, total } = summed(byFunction);
  const [callers, callees] = [new Map(), new Map()];
  const own = new Map();
  const add = (groups, group, node) => {
    const sums = groups.get(group) ?? groups.set(group, { fn: group, self: 0, total: 0, until: 0 }).get(group);
    sums.self += self[node];
    if (node >= sums.until) [sums.total, sums.until] = [sums.total + total[node], end[node]];
  };
  const calls = [];
  for (let node = key.indexOf(fn, 1); node > 0; node = key.indexOf(fn, node + 1)) {
    if (total[node] === 0) continue;
    add(own, fn, node);
    if (parent[node] > 0) add(callers, key[parent[node]], node);
    for (let child = node + 1; child < end[node]; child = end[child]) if (total[child] > 0) calls.push(child);
  }
  for (const child of Uint32Array.from(calls).sort()) add(callees, key[child], child);
  return { own: own.get(fn) ?? { self: 0, total: 0 }, callers: [...callers.values()], callees: [...callees.values()] };
}

/** The weight of the stacks that go through any function that is marked. @param {Uint8Array} marks */
function weightThrough(marks) {
  const { key, end, total } = summed(byFunction);
  let weight = 0;
  for (let node = 1; node < end.length; ) {
    const isMarked = marks[key[node]];
    if (isMarked) weight += total[node];
    node = isMarked || total[node] === 0 ? end[node] : node + 1;
  }
  return weight;
}

/** Callers first. @returns {Branch} */
function topDown(node = 0) {
  const { key, end, self, total } = summed(byFunction);
  let known;
  const list = () => {
    const all = [];
    for (let child = node + 1; child < end[node]; child = end[child]) if (total[child] > 0) all.push(topDown(child));
    return all;
  };
  return { fn: node === 0 ? -1 : key[node], self: self[node], total: total[node], children: () => (known ??= list()) };
}

/** Callees first. A branch owns a stretch of the stacks, which it sorts by their next callers. @returns {Branch} */
function bottomUp() {
  const { key, parent, self, total } = summed(byFunction);
  let count = 0;
  for (let node = 1; node < self.length; node++) count += self[node] > 0 ? 1 : 0;
  const [places, weights] = [new Uint32Array(count), new Float64Array(count)];
  for (let node = 1, at = 0; at < count; node++) if (self[node] > 0) [places[at], weights[at++]] = [node, self[node]];
  const [sparePlaces, spareWeights] = [places.slice(), weights.slice()];
  const [sizes, sums] = [new Uint32Array(facts.names.length), new Float64Array(facts.names.length)];

  const split = (low, high, isRoot) => {
    const present = [];
    for (let at = low; at < high; at++) {
      sparePlaces[at] = places[at];
      spareWeights[at] = weights[at];
      if (places[at] === 0) continue;
      const fn = key[places[at]];
      if (sizes[fn]++ === 0) present.push(fn);
      sums[fn] += weights[at];
    }
    let start = low;
    const branches = present.sort((a, b) => sums[b] - sums[a]).map((fn) => {
      const stretch = [start, start + sizes[fn]];
      [sizes[fn], start] = stretch;
      return branch(fn, stretch[0], stretch[1], sums[fn], isRoot ? sums[fn] : 0);
    });
    for (let at = low; at < high; at++) {
      if (sparePlaces[at] === 0) continue;
      const to = sizes[key[sparePlaces[at]]]++;
      places[to] = parent[sparePlaces[at]];
      weights[to] = spareWeights[at];
    }
    for (const fn of present) sizes[fn] = sums[fn] = 0;
    return branches;
  };
  const branch = (fn, low, high, weight, own) => {
    let known;
    return { fn, self: own, total: weight, children: () => (known ??= split(low, high, fn < 0)) };
  };
  return branch(-1, 0, count, total[0], 0);
}
