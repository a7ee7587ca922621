// What is shown. The address keeps all of it, so that Back and a reload bring each step back.

const NOTHING_CHOSEN = {
  subject: "", view: "", invert: "", search: "", zoom: "", fn: "", sort: "", theme: "",
  // Which samples, and by what weight.
  from: "", to: "", track: "", hide: "", count: "", measure: "",
  // The function that stacks start at, and lists of those that are merged away or whose recursion is collapsed.
  focus: "", merge: "", fold: "",
  // The chosen row of the call tree, and lists of the rows and tracks that are not open or closed as at first.
  row: "", open: "", tracks: "",
};
const VIEWS = ["flame", "tree", "functions", "chart", "why"];
const MEASURES = ["allocated", "peak", "leaked"];

/** @typedef {typeof NOTHING_CHOSEN} State */
let state = { ...NOTHING_CHOSEN };
let lastGesture = "";

/** @param {string} view */
const hasView = (view) => VIEWS.includes(view) && !(view === "why" ? facts.answers.length === 0 : view === "chart" && facts.comparison);
const currentView = () => (hasView(state.view) ? state.view : VIEWS[0]);
const currentMeasure = () => Math.max(MEASURES.indexOf(state.measure || (facts.memory?.measure ?? "")), 0);
const hasCounts = () => ["allocations", "calls"].includes(facts.subject) && !facts.comparison;
/** Whether allocations or calls are counted, in place of their bytes or their time. */
const isCounting = () => Boolean(state.count) && hasCounts();
const isReshaped = () => Boolean(state.focus || state.merge || state.fold);

/** @param {string} list */
const itemsOf = (list) => (list ? list.split(" ") : []);

/** @param {string} list @param {string} item */
const toggled = (list, item) => (itemsOf(list).includes(item) ? itemsOf(list).filter((it) => it !== item) : [...itemsOf(list), item]).join(" ");

/** @param {Partial<State>} changes @param {string} gesture one that goes on, such as typing, is one step */
function change(changes, gesture = "") {
  const next = { ...state, ...changes };
  if (JSON.stringify(next) === JSON.stringify(state)) return;
  const address = `#${new URLSearchParams(Object.entries(next).filter(([, value]) => value))}`;
  try {
    history[gesture && gesture === lastGesture ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A browser refuses when a key is held down.
  }
  lastGesture = gesture;
  show(next, false);
}

/** @returns {State} */
function fromAddress() {
  const words = new URLSearchParams(location.hash.slice(1));
  lastGesture = "";
  return { ...NOTHING_CHOSEN, ...Object.fromEntries([...words].filter(([key]) => key in NOTHING_CHOSEN)) };
}

/** The selected range in nanoseconds. @returns {[number, number]} */
function range() {
  const [from, to] = [state.from, state.to].map((it) => Math.round(1e9 * parseFloat(it)));
  return [Number.isNaN(from) ? -Infinity : from, Number.isNaN(to) ? Infinity : to];
}

/** The same within the recording. @returns {[number, number]} */
function finiteRange() {
  const from = clamp(range()[0], 0, facts.duration - 1);
  return [from, clamp(range()[1], from + 1, facts.duration)];
}

/** @param {number} from @param {number} to */
function rangeWords(from, to) {
  const seconds = (/** @type {number} */ time) => `${Math.round(time) / 1e9}`;
  return { from: from > 0 ? seconds(from) : "", to: to < facts.duration ? seconds(to) : "" };
}

/** Paths through the old tree mean nothing in a new one. */
const NEW_TREE = { zoom: "", row: "", open: "" };

/** @param {"focus" | "merge" | "fold"} how @param {number} fn */
function toggleShape(how, fn) {
  const list = how === "focus" ? (state.focus === `${fn}` ? "" : `${fn}`) : toggled(state[how], `${fn}`);
  const isGone = how === "merge" && itemsOf(list).includes(state.fn);
  change({ ...NEW_TREE, [how]: list, ...(isGone && { fn: "" }) });
}
