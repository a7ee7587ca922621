// The header, the tabs and the switches.

const MEASURE_LABELS = ["Allocated", "At the peak", "Never freed"];
/** @type {Record<string, string>} */
const SUBJECT_LABELS = { samples: "Threads", allocations: "Memory", calls: "Calls", tasks: "Tasks" };

const showAll = () => change({ from: "", to: "", track: "", hide: "", ...(isReshaped() && { ...NEW_TREE, focus: "", merge: "", fold: "" }) });
const invert = () => change({ ...NEW_TREE, invert: state.invert ? "" : "1" });

function switchTheme() {
  const isDark = state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  change({ theme: isDark ? "light" : "dark" });
}

/** @param {string} view */
function goTo(view) {
  if (!hasView(view)) return;
  change({ view });
  byId(view).focus();
}

/** @param {string} colour */
const swatch = (colour) => Object.assign(element("i", ""), { style: `background: ${colour}` });

/** @param {string} group @param {string} type @param {() => void} onchange @param {...(Node | string)} label */
function addSwitch(group, type, onchange, ...label) {
  byId(group).append(element("label", "", Object.assign(element("input", ""), { type, name: group, onchange }), ...label));
}

/** @param {string} group @param {(at: number) => boolean} isOn */
const setSwitches = (group, isOn) => byId(group).querySelectorAll("input").forEach((box, at) => (box.checked = isOn(at)));

function startControls() {
  document.title = `${facts.title} – Unspool`;
  byId("title").textContent = facts.title;
  byId("notes").append(...facts.notes.map((note) => element("li", "", note)));
  if (SUBJECTS.length > 1) SUBJECTS.forEach((subject) => addSwitch("subjects", "radio", () => change({ ...NOTHING_CHOSEN, subject, theme: state.theme, view: state.view, search: state.search }), SUBJECT_LABELS[subject]));
  if (facts.waits) STATES.forEach((name, at) => addSwitch("states", "checkbox", () => change({ hide: state.hide.includes(`${at}`) ? state.hide.replace(`${at}`, "") : state.hide + at }), swatch(STATE_COLOURS[at]), name));
  facts.memory?.bytes.forEach((bytes, at) => addSwitch("measures", "radio", () => change({ measure: MEASURES[at] }), `${MEASURE_LABELS[at]}${at === 1 ? ` (${timeText(facts.memory?.peakTime ?? 0)})` : ""}: ${bytes}`));
  if (hasCounts()) addSwitch("count", "checkbox", () => change({ count: state.count ? "" : "1" }), `Count ${facts.subject}`);
  for (const verdict of /** @type {Verdict[]} */ (facts.comparison ? ["slower", "faster", "same", "unknown"] : [])) {
    const title = verdict === "same" ? facts.comparison?.bound : "";
    byId("legend").append(Object.assign(element("label", "", swatch(verdictColour(verdict, [3, 1])), verdictWord(verdict)), { title }));
  }
  for (const tab of findAll("[data-view]")) Object.assign(tab, { hidden: !hasView(tab.dataset.view ?? ""), onclick: () => goTo(tab.dataset.view ?? "") });
  [byId("invert").onchange, byId("theme").onclick, byId("clear").onclick] = [invert, switchTheme, showAll];
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  [byId("keys").onclick, help.onclick] = [() => help.showModal(), () => help.close()];
  byId("search").oninput = () => change({ search: inputById("search").value, row: "", open: "" }, "search");
}

/** A button for each change to the stacks, which undoes it. */
function shapeButtons() {
  const verbs = { focus: "Focused on", merge: "Merged", fold: "Collapsed" };
  const functions = (/** @type {string} */ list) => itemsOf(list).map(Number).filter((fn) => fn in facts.code.names);
  return SHAPES.flatMap(([how]) => functions(state[how]).map((fn) => button(`${verbs[how]} ${fittedName(fn, 30)} ✕`, "Undo this", () => toggleShape(how, fn))));
}

function showControls() {
  const view = currentView();
  document.documentElement.dataset.theme = state.theme;
  for (const tab of findAll("[data-view]")) {
    tab.ariaSelected = `${tab.dataset.view === view}`;
    byId(tab.dataset.view ?? "").hidden = tab.dataset.view !== view;
  }
  byId("details").hidden = !state.fn;
  Object.assign(inputById("invert"), { checked: Boolean(state.invert), disabled: view !== "flame" && view !== "tree" });
  if (inputById("search").value !== state.search) inputById("search").value = state.search;
  setSwitches("subjects", (at) => SUBJECTS[at] === facts.subject);
  setSwitches("states", (at) => !state.hide.includes(`${at}`));
  setSwitches("measures", (at) => at === currentMeasure());
  setSwitches("count", isCounting);
  byId("shapes").replaceChildren(...shapeButtons());
  const isPart = state.from || state.to || state.track || state.hide || state.focus;
  byId("clear").hidden = !isPart && !isReshaped();
  const weight = facts.comparison ? amountText(wholeWeight()) : weightText(wholeWeight()[0]);
  const span = state.from || state.to ? `, in ${timeText(finiteRange()[1] - finiteRange()[0])}` : "";
  byId("summary").textContent = `${facts.summary}${isPart ? `; ${weight} selected${span}` : ""}`;
}
