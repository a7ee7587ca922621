// What is shown, which the address keeps; and the keys.

const VIEWS = ["flame", "tree", "functions", "why"];
const NOTHING_CHOSEN = { view: "", invert: "", search: "", zoom: "", fn: "", sort: "", from: "", to: "", track: "", hide: "", count: "", theme: "" };

let state = { ...NOTHING_CHOSEN };
/** For each function, whether the search finds it; null without a search. @type {?Uint8Array} */
let matches = null;
/** @type {?Branch} */
let root = null;
/** @type {string[] | undefined} */
let lowerNames;

const currentView = () => (VIEWS.includes(state.view) ? state.view : VIEWS[0]);

/** @param {Partial<typeof NOTHING_CHOSEN>} changes */
function change(changes) {
  const next = { ...state, ...changes };
  const address = `#${new URLSearchParams(Object.entries(next).filter(([, value]) => value))}`;
  // Typing and stepping through rows would bury the places that Back should return to.
  const isSmall = Object.keys(changes).every((key) => key === "search" || key === "fn");
  try {
    history[isSmall ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A browser refuses when a key is held down.
  }
  show(next, false);
}

function fromAddress() {
  const words = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.keys(NOTHING_CHOSEN).map((key) => [key, words.get(key) ?? ""]));
}

/** Redoes only what depends on what has changed. */
function show(next, isFirst) {
  const before = state;
  state = next;
  if (!(state.fn in facts.names)) state.fn = "";
  const differs = (...keys) => isFirst || keys.some((key) => before[key] !== state[key]);
  const [isReselected, view] = [differs("from", "to", "track", "hide", "count"), currentView()];
  if (isReselected) {
    const track = tracksById.get(state.track);
    const threads = new Uint8Array(facts.threads.length).fill(track ? 0 : 1);
    track?.threads.forEach((thread) => (threads[thread] = 1));
    select(...range(), threads, STATES.map((_, at) => !state.hide.includes(at)));
  }
  if (isReselected || differs("invert")) root = null;
  if (isReselected || differs("search")) {
    const term = state.search.toLowerCase();
    matches = term ? Uint8Array.from((lowerNames ??= facts.names.map((it) => it.toLowerCase())), (it) => it.includes(term)) : null;
    const weight = matches && weightThrough(matches);
    byId("matched").textContent = matches ? `${shareText(weight)}, ${weightText(weight)}` : "";
  }
  const hasResized = byId("details").hidden !== !state.fn;
  showControls(view);
  const isStale = isReselected || differs("view", "invert");
  if (view === "functions") {
    if (isStale || differs("search", "sort")) showFunctions();
  } else if (view !== "why") {
    root ??= state.invert ? bottomUp() : topDown();
    if (view === "tree" && (isStale || differs("search"))) showTree(root);
    if (view === "flame") (isStale || hasResized || differs("zoom") ? showFlame : drawFlame)();
  }
  if (state.fn && (isReselected || differs("fn"))) showDetails();
}

const showFlame = () => layOutFlame(root, state.zoom ? state.zoom.split(".").map(Number) : []);

/** @param {string} view */
function showControls(view) {
  document.documentElement.dataset.theme = state.theme;
  for (const tab of document.querySelectorAll("[data-view]")) {
    tab.ariaSelected = tab.dataset.view === view;
    byId(tab.dataset.view).hidden = tab.dataset.view !== view;
  }
  byId("details").hidden = !state.fn;
  byId("invert").checked = Boolean(state.invert);
  byId("count").checked = isCounting();
  if (byId("search").value !== state.search) byId("search").value = state.search;
  byId("states").querySelectorAll("input").forEach((box, at) => (box.checked = !state.hide.includes(at)));
  for (const label of document.querySelectorAll("[data-track]")) label.ariaPressed = state.track !== "" && label.dataset.track === state.track;
  showRange(...range());
  const isPart = state.from || state.to || state.track || state.hide;
  byId("clear").hidden = !isPart;
  byId("summary").textContent = `${facts.summary}${isPart ? `; ${weightText(wholeWeight())} selected` : ""}`;
}

const showAll = () => change({ from: "", to: "", track: "", hide: "" });
const invert = () => change({ invert: state.invert ? "" : "1", zoom: "" });

function switchTheme() {
  const isDark = state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  change({ theme: isDark ? "light" : "dark" });
}

/** @param {string} view */
function goTo(view) {
  change({ view });
  byId(view).focus();
}

/** Returns whether the key means something. @param {KeyboardEvent} event */
function onKey({ key, target }) {
  const view = currentView();
  if (key === "Escape") {
    change(state.search ? { search: "" } : state.zoom && view === "flame" ? { zoom: "" } : { fn: "" });
    return byId(view).focus(), true;
  }
  if (target === byId("search")) return (key === "Enter" || key === "ArrowDown") && (byId(view).focus(), true);
  if (target === byId("range") && rangeKey(key)) return true;
  if (key === "Enter" && target.matches("button, input")) return false;
  if (key === "Enter" && target.matches("aside [data-fn]")) return target.click(), true;
  const action = {
    1: () => goTo(VIEWS[0]), 2: () => goTo(VIEWS[1]), 3: () => goTo(VIEWS[2]), 4: () => facts.answers.length > 0 && goTo(VIEWS[3]), 0: showAll, i: invert, t: switchTheme,
    "/": () => byId("search").select(), r: () => byId("range").focus(), "?": () => byId("help").showModal(),
  }[key];
  if (action) return action(), true;
  return view === "flame" ? flameKey(key) : listKey(byId(view), key);
}

async function start() {
  await unpack();
  document.title = `${facts.title} – Unspool`;
  byId("title").textContent = facts.title;
  byId("notes").append(...facts.notes.map((note) => element("li", "", note)));
  byId("states").hidden = !facts.isWall;
  byId("count").parentNode.hidden = samples.count.length === 0;
  byId("count").parentNode.append(`Count ${facts.subject}`);
  byId("count").onchange = () => change({ count: byId("count").checked ? "1" : "" });
  STATES.forEach(([name, colour], at) => {
    const box = Object.assign(element("input", ""), { type: "checkbox" });
    box.onchange = () => change({ hide: box.checked ? state.hide.replace(at, "") : state.hide + at });
    byId("states").appendChild(element("label", "", box, element("i", ""), name)).querySelector("i").style.background = colour;
  });
  for (const tab of document.querySelectorAll("[data-view]")) tab.onclick = () => goTo(tab.dataset.view);
  [byId("invert").onchange, byId("theme").onclick, byId("clear").onclick] = [invert, switchTheme, showAll];
  byId("keys").onclick = () => byId("help").showModal();
  byId("help").onclick = () => byId("help").close();
  byId("search").oninput = () => change({ search: byId("search").value });
  window.onkeydown = (event) => {
    if (!byId("help").open && !event.ctrlKey && !event.metaKey && !event.altKey && onKey(event)) event.preventDefault();
  };
  window.onpopstate = () => show(fromAddress(), false);
  window.onresize = () => currentView() === "flame" && showFlame();
  startFlame();
  startTimeline();
  startAnswers();
  show(fromAddress(), true);
  // The first click would have to wait for this.
  summed(byLine);
  byId("status").textContent = "Click a function for its callers and its source. Drag on the timeline to select. Press ? for the keys.";
  document.body.dataset.ready = "";
}

start().catch((error) => {
  byId("title").textContent = `This page is damaged, or the browser is too old: ${error}`;
  throw error;
});
