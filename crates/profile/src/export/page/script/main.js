// Bringing the page in line with its state.

/** @type {?Branch} */
let root = null;

/** @param {(...keys: (keyof State)[]) => boolean} differs @param {boolean} isReselected @param {boolean} hasResized */
function showView(differs, isReselected, hasResized) {
  const [view, isStale] = [currentView(), isReselected || differs("view")];
  if (isReselected || differs("invert")) root = null;
  if (view === "functions") showFunctions(isStale, differs("search", "sort"));
  else if (view === "tree") showTree((root ??= rootBranch()), isStale || differs("invert", "search", "open"));
  else if (view === "flame" && (isStale || hasResized || differs("invert", "zoom"))) showFlame((root ??= rootBranch()));
  else if (view === "chart" && (isStale || hasResized)) showChart();
  else boxView()?.draw();
}

/** If the element that had the focus is gone, its successor gets it, or else the view. @param {?Element} had */
function keepFocus(had) {
  if (had?.checkVisibility()) return;
  const identity = had?.getAttribute("data-focus");
  const visible = findAll("[data-focus]").filter((it) => it.checkVisibility());
  const neighbour = identity?.startsWith("calle") ? visible.find((it) => it.dataset.focus?.startsWith("calle")) : undefined;
  (visible.find((it) => it.dataset.focus === identity) ?? neighbour ?? byId(currentView())).focus({ preventScroll: true });
}

/** Redoes only what depends on what has changed. @param {State} next @param {boolean} isFirst */
function show(next, isFirst) {
  const [before, focused] = [state, document.activeElement];
  state = next;
  const differs = (/** @type {(keyof State)[]} */ ...keys) => isFirst || keys.some((key) => before[key] !== state[key]);
  // Each subject has data of its own, and only one is unpacked.
  if (!isFirst && differs("subject")) return location.reload();
  for (const key of /** @type {const} */ (["fn", "focus"])) if (!Object.hasOwn(facts.code.names, state[key]) || state[key] === "length") state[key] = "";
  if (differs("focus", "merge", "fold")) reshape();
  const isReselected = differs("focus", "merge", "fold", "from", "to", "track", "hide", "count", "measure");
  if (isReselected) select();
  if (isReselected || differs("search")) {
    search();
    byId("matched").textContent = !matches ? "" : matchingNodes.length > 0 ? amountText(sumsOf(shaped, -1, matchingNodes).total) : "No function here has that in its name";
  }
  const room = () => `${byId(currentView()).clientWidth}`;
  const oldRoom = isFirst ? "" : room();
  showControls();
  if (differs("from", "to", "track", "tracks", "measure") && !facts.comparison) showTimeline(!differs("tracks"));
  showView(differs, isReselected, oldRoom !== room());
  if (state.fn && (isReselected || differs("fn"))) showDetails();
  tell();
  keepFocus(focused);
}

async function start() {
  await unpack(fromAddress().subject);
  listTracks();
  startControls();
  startTimeline();
  startAnswers();
  startKeys();
  window.onpopstate = () => show(fromAddress(), false);
  window.onresize = () => {
    showView(() => false, false, true);
    drawTracks();
  };
  show(fromAddress(), true);
  // The first click would have to wait for these.
  summed(byLine);
  const { place, above } = (workshop ??= prepareWorkshop());
  placeNodes(place, above);
  document.body.dataset.ready = "";
}

start().catch((error) => {
  byId("title").textContent = `This page is damaged, or the browser is too old: ${error}`;
  throw error;
});
