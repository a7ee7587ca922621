// Starting the stacks at a function, merging functions into their callers, and collapsing recursions.

/** The tree by function as it is shown. Two siblings may then have one key. @type {Tree} */
let shaped;
/** Room for it, which is made once since fresh memory is slow. @type {(Tree & {place: Int32Array, above: Int32Array, size: Int32Array}) | undefined} */
let workshop;

function prepareWorkshop() {
  const [nodes, entries] = [byFunction.key.length, byFunction.leaf.length];
  const [key, parent, end] = [0, 1, 2].map(() => new Uint32Array(nodes).fill(0));
  const [place, above, size] = [0, 1, 2].map(() => new Int32Array(nodes).fill(0));
  // Only one of the two trees is summed at a time.
  return { key, parent, end, place, above, size, leaf: new Int32Array(entries).fill(0), sums: byFunction.sums, isSummed: false };
}

/**
 * Finds the old node that stands for each, or -1, and the one that is to be above each that stays.
 * @param {Int32Array} place @param {Int32Array} above
 */
function placeNodes(place, above) {
  const [{ key, parent }, MERGED, FOLDED] = [byFunction, 1, 2];
  const [marks, focus] = [new Uint8Array(facts.code.names.length), state.focus ? Number(state.focus) : -1];
  itemsOf(state.fold).forEach((fn) => (marks[Number(fn)] = FOLDED));
  itemsOf(state.merge).forEach((fn) => (marks[Number(fn)] = MERGED));
  place[0] = focus < 0 ? 0 : -1;
  for (let node = 1; node < key.length; node++) {
    const fn = key[node];
    const caller = place[parent[node]] < 0 && fn === focus ? 0 : place[parent[node]];
    let earlier = marks[fn] === FOLDED ? caller : 0;
    while (earlier > 0 && key[earlier] !== fn) earlier = above[earlier];
    above[node] = caller;
    place[node] = caller < 0 || marks[fn] === MERGED ? caller : earlier > 0 ? earlier : node;
  }
}

function reshape() {
  if (!isReshaped()) return void (shaped = byFunction);
  const { key, parent, end, leaf, sums, place, above, size } = (workshop ??= prepareWorkshop());
  const old = byFunction;
  placeNodes(place, above);
  size.fill(1);
  for (let node = place.length - 1; node > 0; node--) if (place[node] === node) size[above[node]] += size[node];
  const count = (end[0] = size[0]);
  // From here on a node's place is its new number, and its size is the number for its next child.
  size[0] = 1;
  for (let node = 1; node < place.length; node++) {
    if (place[node] !== node) {
      if (place[node] > 0) place[node] = place[place[node]];
      continue;
    }
    const caller = above[node];
    const number = size[caller];
    size[caller] = end[number] = number + size[node];
    size[node] = number + 1;
    place[node] = number;
    key[number] = old.key[node];
    parent[number] = caller > 0 ? place[caller] : 0;
  }
  for (let at = 0; at < leaf.length; at++) leaf[at] = place[old.leaf[at]];
  shaped = { key: key.subarray(0, count), parent, end, leaf, sums: sums.map((it) => it.subarray(0, count + 1)), isSummed: false };
}
