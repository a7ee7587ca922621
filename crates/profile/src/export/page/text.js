// Numbers and names as they are shown. A name only ever becomes a text node, or pixels.

const byId = (/** @type {string} */ id) => document.getElementById(id);

/** @param {string} tag @param {string} className @param {...(Node | string)} children */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {number} value @param {string[]} units each a thousand times the one before */
function scaled(value, units) {
  const step = Math.min(Math.max(Math.floor(Math.log10(value * 1.0005) / 3), 0), units.length - 1);
  return step === 0 ? `${Math.round(value)}${units[0]}` : `${(value / 1000 ** step).toFixed(value / 1000 ** step < 9.995 ? 2 : value / 1000 ** step < 99.95 ? 1 : 0)}${units[step]}`;
}

const timeText = (/** @type {number} */ nanoseconds) => scaled(nanoseconds, [" ns", " µs", " ms", " s"]);
/** Whether allocations or calls are counted, in place of their bytes or their time. */
const isCounting = () => Boolean(state.count) && samples.count.length > 0;

/** @param {number} weight */
function weightText(weight) {
  if (!facts.isEstimate) return bareText(weight);
  return weight > 0 ? `~${bareText(weight)}` : "none seen";
}

/** @param {number} weight */
function bareText(weight) {
  if (isCounting()) return weight < 1e6 ? weight.toLocaleString("en") : scaled(weight, ["", " k", " M", " G"]);
  return facts.isTime ? timeText(weight) : scaled(weight, facts.isBytes ? [" B", " kB", " MB", " GB", " TB"] : ["", " k", " M", " G"]);
}

/** It is never rounded down to nothing. @param {number} weight */
function shareText(weight) {
  const percent = (100 * weight) / (wholeWeight() || 1);
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

const nameOf = (/** @type {number} */ fn) => (fn < 0 ? "all" : facts.names[fn]);
const kindOf = (/** @type {number} */ fn) => (fn < 0 ? "process" : facts.kinds[fn]);
const libraryOf = (/** @type {number} */ fn) => (fn < 0 ? "" : facts.texts[facts.libraries[fn]].split("/").pop());

/** Without its type arguments. @param {number} fn */
const shortNameOf = (fn) => (fn < 0 ? "all" : facts.shortNames[fn] || facts.names[fn]);

/** @param {{fn: number, self: number, total: number}} it */
function tell(it) {
  const library = libraryOf(it.fn) && `  (${libraryOf(it.fn)})`;
  byId("status").textContent = `${shareText(it.total)}, ${weightText(it.total)}; self ${weightText(it.self)}   ${nameOf(it.fn)}${library}`;
}
