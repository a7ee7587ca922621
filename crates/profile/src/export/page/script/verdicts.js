// A comparison's verdicts, for functions and for the parts of them that stacks have.

/** Before and after. @param {Weight} weight */
const sidesOf = ([both, before]) => [before, both - before];

/** @param {Weight} weight */
function percentText(weight) {
  const [before, after] = sidesOf(weight);
  if (before === after) return "0%";
  if (before === 0 || after === 0) return before === 0 ? "new" : "gone";
  const percent = Math.abs((100 * (after - before)) / before);
  return `${after > before ? "+" : "-"}${percent < 9.95 ? Math.max(percent, 0.1).toFixed(1) : percent.toFixed(0)}%`;
}

const hasChanged = (/** @type {Change} */ it) => it.verdict === "slower" || it.verdict === "faster";

/** @param {number} fn @param {Measure} measure */
const changeOf = (fn, measure) => /** @type {Change} */ (facts.code.changes[fn]?.[measure] ?? facts.comparison?.whole);

/** As `verdict_on_part` in Rust. @param {Sums} it @param {Measure} shown @returns {Verdict} */
function judge(it, shown) {
  const [fn, measure] = it.partOf ?? [it.fn, shown];
  const [whole, [before, after]] = [changeOf(fn, measure), sidesOf(it[shown])];
  // Merging and collapsing move weight between functions, and that has not been judged.
  if (state.fold || (measure === "self" ? state.merge : fn < 0 && state.focus)) return "unknown";
  const share = Math.min((before + after) / (whole.before + whole.after), 1);
  const along = (after - before) * Math.sign(whole.after - whole.before);
  return hasChanged(whole) && along <= (whole.noise ?? Infinity) * Math.sqrt(share) ? "unknown" : whole.verdict;
}

/** The measure that a box shows. @param {Sums} it @returns {Measure} */
const tellingMeasure = (it) => (!it.partOf && hasChanged(changeOf(it.fn, "self")) && !hasChanged(changeOf(it.fn, "total")) ? "self" : "total");

/** @param {Verdict} verdict */
const verdictWord = (verdict) => facts.comparison?.words[verdict] ?? "";

/** Those on the function in all its stacks. @param {number} fn */
function verdictText(fn) {
  const inWords = (/** @type {Change} */ it) => `${verdictWord(it.verdict)} (${it.interval})`;
  return fn < 0 ? inWords(changeOf(fn, "total")) : `the function itself: ${inWords(changeOf(fn, "self"))}; with its calls: ${inWords(changeOf(fn, "total"))}`;
}

/** The deeper, the more has changed. @param {Verdict} verdict @param {Weight} weight */
function verdictColour(verdict, weight) {
  const [before, after] = sidesOf(weight);
  const light = 88 - 16 * Math.sqrt(Math.abs(after - before) / Math.max(before, after));
  return { same: "#dcdcdc", unknown: "#f0e08c", slower: `hsl(0 100% ${light}%)`, faster: `hsl(222 100% ${light + 2}%)` }[verdict];
}
