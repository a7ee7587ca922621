// The call tree.

/** It opens its heaviest path to this depth, and the ways to a search's matches until it has so many rows. */
const OPEN_DEPTH = 100;
const OPEN_ROWS = 3000;
/** Pixels. Where all rows in sight are indented further, they move left. */
const MAX_INDENT = 60;

/** @typedef {{branch: Branch, id: number, above: number, depth: number, indent: number, isOpen: boolean}} TreeRow */

const tree = new RowList("tree");
/** @type {TreeRow[]} */
let treeRows = [];

/** A row is known by a hash of its path, which is short enough for the address. @param {TreeRow} row */
const rowName = (row) => row.id.toString(36);

/** @param {Branch} root */
function listRows(root) {
  const [rows, toggles] = [/** @type {TreeRow[]} */ ([]), new Set(itemsOf(state.open).map((it) => parseInt(it, 36)))];
  const pending = [{ row: { branch: root, id: 0, above: -1, depth: 0, indent: 0, isOpen: true }, isHeaviest: !state.invert }];
  for (let next; (next = pending.pop()); ) {
    const { row, isHeaviest } = next;
    const leadsOn = Boolean(matches) && row.branch.leadsToMatch();
    const opensItself = matches ? leadsOn && rows.length < OPEN_ROWS : isHeaviest && row.depth < OPEN_DEPTH;
    row.isOpen = row.depth === 0 || opensItself !== toggles.has(row.id);
    const above = row.depth === 0 ? -1 : rows.push(row) - 1;
    if (!row.isOpen) continue;
    const isSifted = matches && (row.depth === 0 || (leadsOn && !matches[row.branch.fn]));
    const children = row.branch.children().filter((it) => !isSifted || matches?.[it.fn] || it.leadsToMatch()).sort((a, b) => a.weight - b.weight);
    // A chain of single calls is indented less.
    const indent = row.indent + (children.length > 1 ? 12 : 4);
    children.forEach((branch, at) => {
      const id = Math.imul((row.id >>> 15) ^ row.id ^ (branch.fn + 1), 0x9e3779b1) + row.depth >>> 0;
      pending.push({ row: { branch, id, above, depth: row.depth + 1, indent, isOpen: false }, isHeaviest: isHeaviest && at === children.length - 1 });
    });
  }
  return rows;
}

/** @param {TreeRow} row @param {string} gesture */
const chooseTreeRow = (row, gesture) => change({ row: rowName(row), fn: `${row.branch.fn}` }, gesture);

/** @param {TreeRow} row */
const toggleRow = (row) => change({ open: toggled(state.open, rowName(row)), row: rowName(row) });

/** @param {number} at @param {number} first @param {number} last */
function treeRowAt(at, first, last) {
  const row = treeRows[at];
  const [isLeaf, sums] = [row.branch.children().length === 0, row.branch.sums()];
  const shift = Math.max(Math.min(...treeRows.slice(first, last).map((it) => it.indent)) - MAX_INDENT, 0);
  const fold = element("span", "fold", isLeaf ? "·" : row.isOpen ? "▾" : "▸");
  fold.style.marginLeft = `${row.indent - shift}px`;
  const made = functionRow(sums, "total", roomIn(tree.width) - row.indent + shift, fold);
  [made.role, made.ariaLevel, made.ariaExpanded] = ["treeitem", `${row.depth}`, isLeaf ? null : `${row.isOpen}`];
  made.onclick = (event) => (!isLeaf && (event.target === fold || event.detail === 2) ? toggleRow(row) : chooseTreeRow(row, ""));
  return made;
}

/** @param {Branch} root @param {boolean} isStale whether other rows are open */
function showTree(root, isStale) {
  if (isStale) treeRows = listRows(root);
  const chosen = state.row ? treeRows.findIndex((it) => it.id === parseInt(state.row, 36)) : -1;
  tree.show(heading("function"), treeRows.length, chosen, treeRowAt);
  if (chosen < 0 && matches) tree.reveal(treeRows.findIndex((it) => matches?.[it.branch.fn]));
}

/** @param {number} step */
function nextTreeMatch(step) {
  const at = tree.next(step, (it) => matches?.[treeRows[it].branch.fn]);
  if (at !== undefined) chooseTreeRow(treeRows[at], "match");
}

/** Returns whether the key means something here. @param {string} key */
function treeKey(key) {
  const [next, row] = [tree.step(key), treeRows[tree.chosen]];
  const canOpen = row?.branch.children().length > 0;
  if (next !== undefined) chooseTreeRow(treeRows[next], "row");
  else if (!row || !["Enter", "ArrowRight", "ArrowLeft"].includes(key)) return false;
  else if (canOpen && (key === "Enter" || row.isOpen === (key === "ArrowLeft"))) toggleRow(row);
  else if (key === "ArrowLeft" && row.above >= 0) chooseTreeRow(treeRows[row.above], "row");
  else if (key === "ArrowRight" && canOpen) chooseTreeRow(treeRows[tree.chosen + 1], "row");
  return true;
}
