// The table of functions.

const table = new RowList("functions");
/** @type {ReturnType<typeof tally>} */
let tallies = [];
/** The functions that are listed, in order. @type {number[]} */
let listed = [];

const sortedBy = () => (state.sort === "total" ? "total" : "self");

/** @param {number} fn @returns {Sums} */
const tallyOf = (fn) => ({ fn, self: tallies.map((it) => it.self[fn]), total: tallies.map((it) => it.total[fn]) });

/** The heaviest first. In a comparison, those that have changed and then the furthest apart. */
function listFunctions() {
  const [[all, before], found] = [tallies, /** @type {number[]} */ ([])];
  const measure = sortedBy();
  for (let fn = 0; fn < all.total.length; fn++) if (all.total[fn] > 0 && kindOf(fn) !== "process" && (!matches || matches[fn])) found.push(fn);
  const distance = (/** @type {number} */ both, /** @type {number} */ fn) => Math.abs(both - 2 * before[measure][fn]) + (hasChanged(changeOf(fn, measure)) ? wholeWeight()[0] : 0);
  const order = facts.comparison ? all[measure].map(distance) : all[measure];
  return found.sort((a, b) => order[b] - order[a] || all.total[b] - all.total[a]);
}

function tableHeading() {
  const sorter = (/** @type {string} */ sort, /** @type {string} */ text) => refocused(button(sort === sortedBy() ? `▾ ${text}` : text, "Sort", () => change({ sort })), sort);
  if (facts.comparison) return heading(cell("interval", "interval wide"), sorter("self", "the function itself"), sorter("total", "with what it calls"));
  const head = heading("function");
  ["total", "self"].forEach((sort, at) => head.children[2 * at].replaceChildren(sorter(sort, sort)));
  return head;
}

/** @param {number} at */
function tableRowAt(at) {
  const fn = listed[at];
  const interval = facts.comparison ? [cell(isReshaped() ? "" : changeOf(fn, sortedBy()).interval, "interval wide")] : [];
  return Object.assign(functionRow(tallyOf(fn), sortedBy(), roomIn(table.width), ...interval), { role: "option", onclick: () => change({ fn: `${fn}` }) });
}

/** @param {boolean} isStale whether the weights have changed @param {boolean} isReordered */
function showFunctions(isStale, isReordered) {
  if (isStale) tallies = tally();
  if (isStale || isReordered) [listed, table.view.scrollTop] = [listFunctions(), 0];
  table.show(tableHeading(), listed.length, state.fn ? listed.indexOf(Number(state.fn)) : -1, tableRowAt);
}

/** Returns whether there is such a row. @param {number | undefined} at */
function chooseFunction(at) {
  if (at !== undefined) change({ fn: `${listed[at]}` }, "row");
  return at !== undefined;
}
