// The call tree, the table of functions, and one function's callers, callees and source.

const MAX_ROWS = 200;
const MAX_NEIGHBOURS = 12;
/** The call tree opens its heaviest path until it has so many rows. */
const OPEN_ROWS = 150;

const number = (/** @type {string} */ text) => element("span", "number", text);
const numbers = (it) => [it.total, it.self].flatMap((weight) => (weight ? [shareText(weight), weightText(weight)] : ["", ""])).map(number);
const heading = (/** @type {string} */ last) => element("div", "row head", ...["total", "", "self", ""].map(number), last);
const heaviestFirst = (rows) => [...rows].sort((a, b) => b.total - a.total);
const andMore = (/** @type {number} */ count) => (count > 0 ? [element("div", "row faint", number(""), `and ${count} more`)] : []);

/** @param {{fn: number, self: number, total: number}} it @param {...Node} before */
function functionRow(it, ...before) {
  const name = element("span", `name ${kindOf(it.fn)}`, shortNameOf(it.fn));
  const row = element("div", "row", ...numbers(it), ...before, name, element("span", "library", libraryOf(it.fn)));
  row.classList.toggle("match", Boolean(matches?.[it.fn]));
  [row.dataset.fn, row.title] = [it.fn, nameOf(it.fn)];
  row.onclick = () => chooseRow(row);
  return row;
}

/** @param {HTMLElement} row */
function chooseRow(row) {
  row.parentNode.querySelector(".chosen")?.classList.remove("chosen");
  row.classList.add("chosen");
  row.scrollIntoView({ block: "nearest" });
  change({ fn: row.dataset.fn });
}

/** Rows for a branch's children. A chain of single calls is indented less. */
function treeRows(branch, depth, indent) {
  const children = heaviestFirst(branch.children());
  const rows = children.slice(0, MAX_ROWS).map((child) => {
    const fold = element("span", "fold", child.children().length > 0 ? "▸ " : "· ");
    const own = indent + (children.length > 1 ? 1 : 0.25);
    fold.style.marginLeft = `${12 * own}px`;
    const row = Object.assign(functionRow(child, fold), { branch: child, indent: own, role: "treeitem" });
    row.ariaLevel = depth;
    fold.onclick = row.ondblclick = () => setOpen(row, row.ariaExpanded !== "true");
    return row;
  });
  return [...rows, ...andMore(children.length - rows.length).map((it) => Object.assign(it, { ariaLevel: depth }))];
}

function setOpen(row, isOpen) {
  if (row.branch.children().length === 0 || (row.ariaExpanded === "true") === isOpen) return;
  row.ariaExpanded = isOpen;
  row.querySelector(".fold").textContent = isOpen ? "▾ " : "▸ ";
  if (isOpen) row.after(...treeRows(row.branch, Number(row.ariaLevel) + 1, row.indent));
  else while (Number(row.nextSibling?.ariaLevel) > Number(row.ariaLevel)) row.nextSibling.remove();
}

/** @param {Branch} root */
function showTree(root) {
  byId("tree").replaceChildren(heading("function"), ...treeRows(root, 1, 0));
  let row = byId("tree").children[1];
  while (byId("tree").childElementCount < OPEN_ROWS && row?.branch && !state.invert) {
    setOpen(row, true);
    row = row.ariaExpanded === "true" && row.nextSibling;
  }
}

function showFunctions() {
  const sums = tally(byFunction, facts.names.length, byFunction.key);
  const order = sums[state.sort === "total" ? "total" : "self"];
  const all = [];
  for (let fn = 0; fn < order.length; fn++) if (sums.total[fn] > 0 && kindOf(fn) !== "process" && (!matches || matches[fn])) all.push(fn);
  all.sort((a, b) => order[b] - order[a] || sums.total[b] - sums.total[a]);
  const head = heading("function");
  for (const [at, sort] of [[0, "total"], [2, "self"]]) {
    const button = element("button", "number", sort === (state.sort || "self") ? `▾ ${sort}` : sort);
    button.onclick = () => change({ sort });
    head.children[at].replaceWith(button);
  }
  const rows = all.slice(0, MAX_ROWS).map((fn) => functionRow({ fn, self: sums.self[fn], total: sums.total[fn] }));
  rows.find((row) => row.dataset.fn === state.fn)?.classList.add("chosen");
  byId("functions").replaceChildren(head, ...rows, ...andMore(all.length - rows.length));
}

/** Returns whether the key means something in a list of rows. @param {HTMLElement} list @param {string} key */
function listKey(list, key) {
  const rows = [...list.querySelectorAll("[data-fn]")];
  const at = rows.findIndex((row) => row.classList.contains("chosen"));
  const row = rows[at];
  let next;
  if (key === "ArrowDown" || key === "ArrowUp") next = rows[key === "ArrowDown" ? at + 1 : at - 1];
  else if (!row?.branch) return false;
  else if (key === "Enter") setOpen(row, row.ariaExpanded !== "true");
  else if (key === "ArrowRight" && row.ariaExpanded === "true") next = rows[at + 1];
  else if (key === "ArrowRight") setOpen(row, true);
  else if (key !== "ArrowLeft") return false;
  else if (row.ariaExpanded === "true") setOpen(row, false);
  else next = rows.slice(0, at).findLast((it) => Number(it.ariaLevel) < Number(row.ariaLevel));
  if (next) chooseRow(next);
  return true;
}

/** A function's lines with their cost, and their text where the page has it. @param {number} fn */
function sourceOf(fn) {
  // A function's lines have numbers in a row.
  const [first, last] = [facts.firstLines[fn], facts.firstLines[fn + 1]];
  const { key, end, self, total } = summed(byLine);
  const lines = facts.lineNumbers.slice(first, last).map((line, at) => ({ line, file: facts.lineFiles[first + at], self: 0, total: 0, until: 0 }));
  for (let node = 1; node < key.length; node++) {
    if (key[node] < first || key[node] >= last) continue;
    const sums = lines[key[node] - first];
    sums.self += self[node];
    if (node >= sums.until) [sums.total, sums.until] = [sums.total + total[node], end[node]];
  }
  const most = lines.reduce((most, it) => Math.max(most, it.total), 0);
  const row = (sums, place, text) => {
    const made = element("div", "row", ...numbers(sums ?? {}), element("span", "number faint", place), element("span", "code", text));
    if (sums) made.title = `total ${weightText(sums.total)}; self ${weightText(sums.self)}`;
    const percent = (100 * (sums?.total ?? 0)) / (most || 1);
    made.style.background = `linear-gradient(to right, var(--heat) ${percent}%, transparent 0)`;
    made.classList.toggle("hottest", percent === 100);
    return made;
  };
  const source = facts.sources[fn] ?? { lines: [], note: facts.whyNoSource[facts.libraries[fn]] };
  const own = new Map(lines.filter((it) => it.file === source.file).map((it) => [it.line, it]));
  const shown = source.lines.map(([line, text]) => row(own.get(line), `${line}`, text));
  const listed = new Set(source.lines.map(([line]) => line));
  const others = heaviestFirst(lines.filter((it) => it.total > 0 && !(it.file === source.file && listed.has(it.line))));
  const rest = others.slice(0, MAX_ROWS).map((it) => row(it, `${it.line || ""}`, it.line ? `in ${facts.texts[it.file].split("/").at(-1)}` : "no known line"));
  const note = source.note ? [element("p", "warn", source.note)] : [];
  const rows = element("div", "", heading("line"), ...shown, ...rest);
  rows.id = "source";
  return [element("h3", "", source.file ? facts.texts[source.file] : "Lines"), ...note, rows];
}

function showDetails() {
  const [fn, panel] = [Number(state.fn), byId("details")];
  const { own, callers, callees } = neighbours(fn);
  const list = (title, all) => {
    const rows = heaviestFirst(all).slice(0, MAX_NEIGHBOURS).map((it) => Object.assign(functionRow(it), { tabIndex: 0 }));
    const made = element("div", "", heading(title === "callers" ? "when called by" : "calls"), ...rows, ...andMore(all.length - rows.length));
    return Object.assign(made, { id: title });
  };
  const close = Object.assign(element("button", "", "Close"), { onclick: () => change({ fn: "" }) });
  const sums = `total ${shareText(own.total)}, ${weightText(own.total)}; self ${shareText(own.self)}, ${weightText(own.self)}${libraryOf(fn) && `; in ${libraryOf(fn)}`}`;
  const title = Object.assign(element("h2", "", shortNameOf(fn)), { title: nameOf(fn) });
  const isCode = !["process", "cut_off", "gap"].includes(kindOf(fn));
  panel.replaceChildren(close, title, element("p", "faint", sums), list("callers", callers), list("callees", callees), ...(isCode ? sourceOf(fn) : []));
  panel.scrollTop = 0;
}
