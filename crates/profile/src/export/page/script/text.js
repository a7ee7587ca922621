// Numbers and names as they are shown, and the status line.

/** @param {number} value @param {string[]} units each a thousand times the one before */
function scaled(value, units) {
  const step = clamp(Math.floor(Math.log10(value * 1.0005) / 3), 0, units.length - 1);
  const shown = value / 1000 ** step;
  return `${shown.toFixed(step === 0 || shown >= 99.95 ? 0 : shown < 9.995 ? 2 : 1)}${units[step]}`;
}

const isTime = () => facts.unit === "nanoseconds";
const timeText = (/** @type {number} */ nanoseconds) => scaled(nanoseconds, [" ns", " µs", " ms", " s"]);

/** @param {number} weight */
function bareText(weight) {
  if (isCounting()) return weight < 1e6 ? weight.toLocaleString("en") : scaled(weight, ["", " k", " M", " G"]);
  return isTime() ? timeText(weight) : scaled(weight, facts.unit === "bytes" ? [" B", " kB", " MB", " GB", " TB"] : ["", " k", " M", " G"]);
}

/** @param {number} weight */
function weightText(weight) {
  if (!facts.isEstimate) return bareText(weight);
  return weight > 0 ? `~${bareText(weight)}` : "none seen";
}

/** It is never rounded down to nothing. @param {number} weight @param {number} whole */
function shareText(weight, whole = wholeWeight()[0]) {
  const percent = (100 * weight) / (whole || 1);
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

/** In the order of `STATES`. @param {Weight} weight */
const byState = ([all, runnable, blocked]) => [all - runnable - blocked, runnable, blocked];

/** A share and a weight, with its states; or its two sides. @param {Weight} weight */
function amountText(weight) {
  if (facts.comparison) return `${sidesOf(weight).map(weightText).join(" → ")}, ${percentText(weight)}`;
  const parts = facts.waits ? byState(weight).flatMap((time, at) => (time > 0 ? [`${timeText(time)} ${STATES[at]}`] : [])) : [];
  return `${shareText(weight[0])}, ${weightText(weight[0])}${parts.length > 0 ? ` (${parts.join(", ")})` : ""}`;
}

const nameOf = (/** @type {number} */ fn) => (fn < 0 ? "all" : facts.code.names[fn]);
const kindOf = (/** @type {number} */ fn) => (fn < 0 ? "process" : facts.code.kinds[fn]);
const libraryOf = (/** @type {number} */ fn) => (fn < 0 ? "" : facts.code.texts[facts.code.libraries[fn]]);

/** With only the type arguments that tell it from others. @param {number} fn */
const shortNameOf = (fn) => facts.code.shortNames[fn] || nameOf(fn);

/** The end of a name tells most. @param {number} fn @param {number} letters */
function fittedName(fn, letters) {
  if (nameOf(fn).length <= letters) return nameOf(fn);
  const name = shortNameOf(fn);
  let [start, depth] = [0, 0];
  for (const { 0: sign, index } of name.matchAll(/::|[.<>‹›()[\]]/g)) {
    if (name.length - start <= letters) break;
    if ("<‹([".includes(sign)) depth++;
    else if (">›)]".includes(sign)) depth = Math.max(depth - 1, 0);
    else if (depth === 0 && /[\p{L}_~]/u.test(name[index + sign.length] ?? "") && kindOf(fn) !== "process" && !name.includes("+0x")) start = index + sign.length;
  }
  const rest = name.slice(start);
  if (rest.length <= letters) return rest;
  const [first, ...marks] = rest.split(/(?=[<‹])(?!<…>)/);
  const tail = marks.join("").slice(0, letters / 2);
  return `${first.slice(0, Math.max(letters - tail.length - 1, 1))}…${tail}`;
}

/** @param {Sums} it */
function sumsText(it) {
  const verdict = facts.comparison ? `; ${verdictText(it.fn)}` : "";
  const self = facts.comparison ? sidesOf(it.self).map(weightText).join(" → ") : weightText(it.self[0]);
  return `${nameOf(it.fn)}${libraryOf(it.fn) && `  (${libraryOf(it.fn)})`}   ${amountText(it.total)}; self ${self}${verdict}`;
}

/** Without words, it says what can be done. @param {string} [words] */
function tell(words) {
  const usual = `Click a function for its callers and its source. ${facts.comparison ? "" : "Drag on the timeline to select. "}Press ? for the keys.`;
  byId("status").textContent = words ?? usual;
}
