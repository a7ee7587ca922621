// One subject's data, as `columns.rs` has written it.

/**
 * @typedef {{file: string, lines: [number, string][], note: ?string, side?: number}} Listing
 * @typedef {"same" | "slower" | "faster" | "unknown"} Verdict
 * @typedef {{verdict: Verdict, before: number, after: number, noise: ?number, interval: string}} Change
 * @typedef {{time: ?{start: number, end: number}, id: ?number, function: ?string}} Link
 * @typedef {{weight: number, state: string, functions: string[], line: ?string, tid: ?number, thread: ?string, others: number}} Holding
 *
 * @typedef {object} Code By function, in the order of their names. A function's lines have numbers in a row.
 * @property {string[]} names
 * @property {string[]} shortNames Empty where that is the name.
 * @property {string[]} kinds
 * @property {number[]} libraries These and the like are indexes into `texts`.
 * @property {Listing[][]} listings
 * @property {number[]} whyNoSource
 * @property {({self: Change, total: Change} | null)[]} changes
 * @property {number[]} firstLines
 * @property {number[]} lineFiles
 * @property {number[]} lineNumbers
 * @property {string[]} texts
 *
 * @typedef {object} Facts
 * @property {string} title
 * @property {string} summary
 * @property {string[]} notes
 * @property {string} subject
 * @property {string} unit
 * @property {boolean} isEstimate
 * @property {number} duration
 * @property {Code} code
 * @property {number[]} firstSamples By thread. A thread's samples are in a row, in the order of their ends.
 * @property {{pid: number, name: string, threads: {tid: number, name: string, numbers: number[]}[]}[]} processes
 * @property {{label: string, heights: number[]}[]} counters
 * @property {[string, {text: string, link: ?Link}[]][]} answers
 * @property {?{measure: string, bytes: string[], peakTime: number}} memory
 * @property {?{kinds: [?number, ?number][], wakers: Record<number, string>, places: {weight: number, holdings: Holding[]}[]}} waits
 * @property {?{whole: Change, words: Record<Verdict, string>, bound: string}} comparison
 *
 * @typedef {object} Tree In preorder: a node's descendants follow it, up to its `end`.
 * @property {Uint32Array} key
 * @property {Uint32Array} parent
 * @property {Uint32Array} end
 * @property {Int32Array} leaf Each sample's node, or -1.
 * @property {Float64Array[]} sums For each layer, the selected weight of all nodes before each.
 * @property {boolean} isSummed
 */

/** @type {Facts} */
let facts;
/** `part` and `extra` are as in `Entry`. @type {{end: Float64Array, weight: Float64Array, extra: Uint32Array, part: Uint8Array}} */
let samples;
/** @type {Tree} */
let byFunction;
/** @type {Tree} */
let byLine;

const SUBJECTS = (byId("data").dataset.subjects ?? "").split(" ");

/** Weights come in layers: all of it, and then that of waiting for a CPU and of being blocked, or that from before a change. */
const layerCount = () => (facts.waits ? 3 : facts.comparison ? 2 : 1);

/** @param {Uint32Array} key @param {Uint32Array} parent at first, how far back that is @param {Int32Array} leaf @returns {Tree} */
function treeOf(key, parent, leaf) {
  const end = new Uint32Array(key.length);
  for (let node = key.length - 1; node >= 0; node--) {
    parent[node] = node - parent[node];
    end[node] ||= node + 1;
    end[parent[node]] ||= end[node];
  }
  const sums = Array.from({ length: layerCount() }, () => new Float64Array(key.length + 1));
  return { key, parent, end, leaf, sums, isSummed: false };
}

/** @param {string} subject */
async function unpack(subject) {
  const text = atob((byId("data").textContent ?? "").split("\n")[Math.max(SUBJECTS.indexOf(subject), 0)]);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = await new Response(stream).arrayBuffer();
  let offset = 0;
  /**
   * @template T
   * @param {{new (bytes: ArrayBuffer, start: number, length: number): T, BYTES_PER_ELEMENT: number}} Type
   */
  const column = (Type) => {
    const length = new Float64Array(bytes, offset, 1)[0];
    const array = new Type(bytes, offset + 8, length / Type.BYTES_PER_ELEMENT);
    offset += 8 + 8 * Math.ceil(length / 8);
    return array;
  };
  const tree = () => treeOf(column(Uint32Array), column(Uint32Array), column(Int32Array));
  facts = JSON.parse(new TextDecoder().decode(column(Uint8Array)));
  samples = { end: column(Float64Array), weight: column(Float64Array), extra: column(Uint32Array), part: column(Uint8Array) };
  [byFunction, byLine] = [tree(), tree()];
}
