// The tree from callers down, or from callees up. A branch's children are found when they are wanted.

/**
 * @typedef {object} Branch
 * @property {number} fn
 * @property {number} weight
 * @property {() => Sums} sums
 * @property {() => Branch[]} children
 * @property {() => boolean} leadsToMatch Whether the search finds anything further out on it.
 */

/** @implements {Branch} */
class TopDown {
  /** @param {number} fn @param {number[]} nodes */
  constructor(fn, nodes) {
    const [{ end }, [sums]] = [shaped, summed(shaped).sums];
    this.fn = fn;
    this.nodes = nodes;
    this.weight = nodes.reduce((sum, node) => sum + sums[end[node]] - sums[node], 0);
    /** @type {Branch[] | undefined} */
    this.known = undefined;
  }

  sums() {
    return sumsOf(shaped, this.fn, this.nodes);
  }

  /** @returns {Branch[]} */
  children() {
    const groups = () => grouped(childrenOf(this.nodes), (node) => shaped.key[node]);
    return (this.known ??= Array.from(groups(), ([fn, nodes]) => new TopDown(fn, nodes)).sort((a, b) => a.fn - b.fn));
  }

  leadsToMatch() {
    return this.nodes.some((node) => matchingNodes[firstFrom(matchingNodes, node + 1)] < shaped.end[node]);
  }
}

/** The stacks, each as its innermost node and the one that has been reached from there. */
class Climb {
  constructor() {
    const [[sums], functions] = [summed(shaped).sums, facts.code.names.length];
    const tips = new Uint32Array(Math.min(shaped.key.length, selected.length));
    let count = 0;
    for (let node = 0; node < shaped.key.length; node++) if (sums[node + 1] > sums[node]) tips[count++] = node;
    this.tips = tips.subarray(0, count);
    this.places = this.tips.slice();
    this.spareTips = new Uint32Array(count);
    this.sparePlaces = new Uint32Array(count);
    this.sizes = new Uint32Array(functions);
    this.weights = new Float64Array(functions);
    /** @type {{search: number[], marks: Uint8Array} | undefined} */
    this.found = undefined;
  }

  /** Sorts a stretch by the next function, the heaviest first. Stacks that have ended go last. @param {number} low @param {number} high @param {?BottomUp} callee */
  split(low, high, callee) {
    const { tips, places, spareTips, sparePlaces, sizes, weights } = this;
    const [{ key, parent }, [sums], present] = [shaped, shaped.sums, /** @type {number[]} */ ([])];
    for (let at = low; at < high; at++) {
      const [place, tip] = [(sparePlaces[at] = places[at]), (spareTips[at] = tips[at])];
      if (place === 0) continue;
      if (sizes[key[place]]++ === 0) present.push(key[place]);
      weights[key[place]] += sums[tip + 1] - sums[tip];
    }
    let next = low;
    const branches = present.sort((a, b) => weights[b] - weights[a]).map((fn) => {
      const start = next;
      next += sizes[fn];
      sizes[fn] = start;
      return new BottomUp(fn, weights[fn], this, start, next, callee);
    });
    for (let at = low; at < high; at++) {
      const to = sparePlaces[at] === 0 ? next++ : sizes[key[sparePlaces[at]]]++;
      places[to] = parent[sparePlaces[at]];
      tips[to] = spareTips[at];
    }
    for (const fn of present) sizes[fn] = weights[fn] = 0;
    return branches;
  }

  /** For each node, whether the search finds it or one of its callers. */
  matched() {
    if (this.found?.search !== matchingNodes) this.found = { search: matchingNodes, marks: below(matchingNodes) };
    return this.found.marks;
  }
}

/** It owns a stretch of the stacks. @implements {Branch} */
class BottomUp {
  /** @param {number} fn @param {number} weight @param {Climb} climb @param {number} low @param {number} high @param {?BottomUp} callee */
  constructor(fn, weight, climb, low, high, callee) {
    this.fn = fn;
    this.weight = weight;
    this.climb = climb;
    this.low = low;
    this.high = high;
    this.isInnermost = !callee && fn >= 0;
    /** @type {number} */
    this.innermost = callee?.innermost ?? fn;
    /** @type {Branch[] | undefined} */
    this.known = undefined;
  }

  /** @returns {Sums} */
  sums() {
    const tips = this.climb.tips.subarray(this.low, this.high);
    const total = shaped.sums.map((sums, layer) => (layer ? tips.reduce((sum, tip) => sum + sums[tip + 1] - sums[tip], 0) : this.weight));
    return { fn: this.fn, total, self: this.isInnermost ? total : noSums(0).self, partOf: [this.innermost, this.fn < 0 ? "total" : "self"] };
  }

  /** @returns {Branch[]} */
  children() {
    return (this.known ??= this.climb.split(this.low, this.high, this.fn < 0 ? null : this));
  }

  /** @returns {boolean} */
  leadsToMatch() {
    if (this.known) return this.known.some((it) => matches?.[it.fn] || it.leadsToMatch());
    const marks = this.climb.matched();
    return this.climb.places.subarray(this.low, this.high).some((place) => marks[place]);
  }
}

/** @returns {Branch} */
function rootBranch() {
  if (!state.invert) return new TopDown(-1, [0]);
  const climb = new Climb();
  return new BottomUp(-1, wholeWeight()[0], climb, 0, climb.tips.length, null);
}
