// The weights of nodes, functions and their neighbours.

/**
 * @typedef {number[]} Weight By layer.
 * @typedef {"self" | "total"} Measure
 *
 * @typedef {object} Sums
 * @property {number} fn
 * @property {Weight} self
 * @property {Weight} total
 * @property {[number, Measure]} [partOf] For a caller's row, what its total is a part of.
 */

/** @param {Tree} tree */
function summed(tree) {
  if (tree.isSummed) return tree;
  const [{ leaf }, { part }] = [tree, samples];
  tree.sums.forEach((sums, layer) => {
    sums.fill(0);
    for (let at = 0; at < leaf.length; at++) if (selected[at] > 0 && (layer === 0 || part[at] === layer)) sums[leaf[at] + 1] += selected[at];
    for (let node = 1, sum = 0; node < sums.length; node++) sums[node] = sum += sums[node];
  });
  tree.isSummed = true;
  return tree;
}

const wholeWeight = () => summed(shaped).sums.map((it) => it[shaped.key.length]);

/** @param {number} fn @returns {Sums} */
const noSums = (fn) => ({ fn, self: Array(layerCount()).fill(0), total: Array(layerCount()).fill(0) });

/** The sums of some nodes, which are in order. A stack counts once, however often it recurs. @param {Tree} tree @param {number} fn @param {Iterable<number>} nodes */
function sumsOf(tree, fn, nodes) {
  const [made, { end }] = [noSums(fn), tree];
  summed(tree).sums.forEach((sums, layer) => {
    let [self, total, countedUntil] = [0, 0, 0];
    for (const node of nodes) {
      self += sums[node + 1] - sums[node];
      if (node < countedUntil) continue;
      countedUntil = end[node];
      total += sums[countedUntil] - sums[node];
    }
    [made.self[layer], made.total[layer]] = [self, total];
  });
  return made;
}

/** The nodes with weight whose keys are marked. @param {Uint8Array} marks @param {Tree} tree */
function nodesAmong(marks, tree = shaped) {
  const [{ key, end }, [sums], found] = [tree, summed(tree).sums, /** @type {number[]} */ ([])];
  for (let node = 1; node < key.length; node++) if (marks[key[node]] && sums[end[node]] > sums[node]) found.push(node);
  return found;
}

/** For each node, whether it is one of these or lies below one. @param {number[]} nodes */
function below(nodes) {
  const marks = new Uint8Array(shaped.key.length);
  for (const node of nodes) if (!marks[node]) marks.fill(1, node, shaped.end[node]);
  return marks;
}

/** @param {Iterable<number>} nodes @param {(node: number) => number} groupOf */
function grouped(nodes, groupOf) {
  /** @type {Map<number, number[]>} */
  const groups = new Map();
  for (const node of nodes) {
    const group = groupOf(node);
    if (!groups.get(group)?.push(node)) groups.set(group, [node]);
  }
  return groups;
}

/** The children with weight. @param {number[]} nodes */
function childrenOf(nodes) {
  const [{ end }, [sums], all] = [shaped, summed(shaped).sums, /** @type {number[]} */ ([])];
  for (const node of nodes) for (let child = node + 1; child < end[node]; child = end[child]) if (sums[end[child]] > sums[child]) all.push(child);
  return all;
}

/** Every function's own weight and its total, by layer. */
function tally() {
  const [{ key, end }, count] = [shaped, facts.code.names.length];
  return summed(shaped).sums.map((sums) => {
    const [self, total, countedUntil] = [new Float64Array(count), new Float64Array(count), new Uint32Array(count)];
    for (let node = 1; node < key.length; node++) {
      const fn = key[node];
      self[fn] += sums[node + 1] - sums[node];
      if (node < countedUntil[fn]) continue;
      countedUntil[fn] = end[node];
      total[fn] += sums[end[node]] - sums[node];
    }
    return { self, total };
  });
}

/** A function's nodes, its weight under each of its callers, and that of each of its callees. @param {number} fn */
function neighbours(fn) {
  const [{ key, parent }, marks] = [shaped, new Uint8Array(facts.code.names.length)];
  marks[fn] = 1;
  const nodes = nodesAmong(marks);
  const sums = (/** @type {Map<number, number[]>} */ groups) => Array.from(groups, ([group, members]) => sumsOf(shaped, group, members));
  const callers = grouped(nodes, (it) => (parent[it] > 0 ? key[parent[it]] : -1));
  callers.delete(-1);
  return { nodes, own: sumsOf(shaped, fn, nodes), callers: sums(callers).map((it) => /** @type {Sums} */ ({ ...it, partOf: [fn, "total"] })), callees: sums(grouped(Uint32Array.from(childrenOf(nodes)).sort(), (it) => key[it])) };
}
