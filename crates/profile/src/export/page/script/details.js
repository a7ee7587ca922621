// The panel of one function: its sums, its neighbours, its waits and its source.

const MAX_NEIGHBOURS = 12;
/** @type {["focus" | "merge" | "fold", string, string][]} */
const SHAPES = [
  ["focus", "Focus", "Keep only its stacks, and start them at it (f)"],
  ["merge", "Merge", "Count it for its callers (m)"],
  ["fold", "Collapse recursion", "Count its inner calls for its outermost one (c)"],
];

/** @param {string} id @param {string} title @param {Sums[]} all */
function neighbourTable(id, title, all) {
  const room = roomIn(byId("details").clientWidth);
  const row = (/** @type {Sums} */ it, /** @type {number} */ at) =>
    refocused(Object.assign(functionRow(it, "total", room), { tabIndex: 0, role: "button", onclick: () => change({ fn: `${it.fn}` }) }), `${id} ${at}`);
  const rows = all.sort((a, b) => b.total[0] - a.total[0]).slice(0, MAX_NEIGHBOURS).map(row);
  return rows.length > 0 ? [Object.assign(element("div", "", heading(title), ...rows, ...andMore(all.length - rows.length)), { id })] : [];
}

function showDetails() {
  const fn = Number(state.fn);
  const { nodes, own, callers, callees } = neighbours(fn);
  const shapes = SHAPES.map(([how, text, title]) => Object.assign(refocused(button(text, title, () => toggleShape(how, fn)), how), { ariaPressed: `${itemsOf(state[how]).includes(state.fn)}` }));
  const title = Object.assign(element("h2", "", shortNameOf(fn)), { title: nameOf(fn) });
  byId("function").replaceChildren(title, ...shapes, button("Close", "Close (Esc)", () => change({ fn: "" })));
  const sums = `total ${amountText(own.total)}; self ${amountText(own.self)}${libraryOf(fn) && `; in ${libraryOf(fn)}`}`;
  const verdict = facts.comparison ? [element("p", "", verdictText(fn))] : [];
  const tables = [...waitTables(nodes), ...neighbourTable("callers", "when called by", callers), ...neighbourTable("callees", "calls", callees)];
  byId("neighbours").replaceChildren(element("p", "faint", sums), ...verdict, ...tables);
  byId("neighbours").scrollTop = 0;
  showSource(fn);
}

/** Returns whether the key means something here. @param {string} key @param {HTMLElement} target */
function detailsKey(key, target) {
  const rows = findAll(".row[data-focus]", byId("neighbours"));
  if (!rows.includes(target)) return false;
  if (key === "Enter" || key === " ") target.click();
  else if (key === "ArrowDown" || key === "ArrowUp") rows[rows.indexOf(target) + (key === "ArrowDown" ? 1 : -1)]?.focus();
  else return false;
  return true;
}
