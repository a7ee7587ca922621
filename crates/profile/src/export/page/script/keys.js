// The keys.

const boxView = () => ({ flame, chart })[currentView()];

/** @param {number} step 1 or -1 */
function nextMatch(step) {
  if (!matches) return;
  if (currentView() === "tree") nextTreeMatch(step);
  else if (currentView() === "functions") chooseFunction(table.next(step, () => true));
  else boxView()?.nextMatch(step);
}

/** For the function in the panel, or else the one under the cursor, or in focus. @param {"focus" | "merge" | "fold"} how */
function shapeByKey(how) {
  const fn = [state.fn, boxView()?.cursor?.[1].fn, state.focus].map((it) => parseInt(`${it}`)).find((it) => it >= 0);
  if (fn !== undefined) toggleShape(how, fn);
}

function undoOne() {
  if (state.search) change({ search: "", row: "", open: "" });
  else change(state.zoom && currentView() === "flame" ? { zoom: "" } : { fn: "" });
  byId(currentView()).focus();
}

/** Those that mean the same everywhere. @type {Record<string, () => void>} */
const SHORTCUTS = {
  ...Object.fromEntries(VIEWS.map((view, at) => [at + 1, () => goTo(view)])),
  0: showAll, i: invert, t: switchTheme, n: () => nextMatch(1), N: () => nextMatch(-1),
  f: () => shapeByKey("focus"), m: () => shapeByKey("merge"), c: () => shapeByKey("fold"),
  "/": () => inputById("search").select(), r: () => byId("range").focus(), "?": () => byId("keys").click(),
  d: () => (findAll(".row[data-focus]", byId("neighbours"))[0] ?? byId("source")).focus(),
};

/** Returns whether the key means something. @param {KeyboardEvent} event */
function onKey({ key, shiftKey, target }) {
  const view = currentView();
  if (!(target instanceof HTMLElement)) return false;
  if (key === "Escape") return undoOne(), true;
  if (target === byId("search")) {
    if (key === "Enter") nextMatch(shiftKey ? -1 : 1);
    if (key === "Enter" || key === "ArrowDown") byId(view).focus();
    return key === "Enter" || key === "ArrowDown";
  }
  if ((target === byId("range") && rangeKey(key)) || detailsKey(key, target)) return true;
  if (Object.hasOwn(SHORTCUTS, key)) return SHORTCUTS[key](), true;
  // These have uses of their own for Enter and the arrows.
  if (target.matches("#source, [type=radio]") || (key === "Enter" && target.matches("button, input"))) return false;
  if (view === "why") return answersKey(key, target);
  return boxView()?.onKey(key) ?? (view === "tree" ? treeKey(key) : chooseFunction(table.step(key)));
}

function startKeys() {
  window.onkeydown = (event) => {
    if (!byId("help").hasAttribute("open") && !event.ctrlKey && !event.metaKey && !event.altKey && onKey(event)) event.preventDefault();
  };
}
