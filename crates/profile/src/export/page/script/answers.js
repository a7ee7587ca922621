// The tables that say why: slow calls, holders, the critical path, growth and waste. A click on a row selects what it tells of.

/** @param {Link} link */
function follow({ time, id, function: name }) {
  const track = [`t${id}.`, `p${id}.`].flatMap((start) => [...tracksById.keys()].filter((it) => it.startsWith(start)))[0];
  const fn = facts.code.names.indexOf(name ?? "");
  if (!track && !time && fn < 0) return tell("That thread is not in this page.");
  // A sample at the very end is the call's too.
  const times = time ? rangeWords(time.start, time.end + 1) : currentView() === "why" && { from: "", to: "" };
  change({ ...NEW_TREE, ...times, view: currentView() === "why" ? "flame" : state.view, hide: "", focus: "", track: track ?? "", fn: fn < 0 ? "" : `${fn}` });
}

function startAnswers() {
  const row = (/** @type {{text: string, link: ?Link}} */ { text, link }) => (link ? Object.assign(element("button", "row code", text), { onclick: () => follow(link) }) : element("div", "row code", text));
  byId("why").append(...facts.answers.map(([title, rows]) => element("section", "", element("div", "row head code", title), ...rows.map(row))));
}

/** Returns whether the key means something here. @param {string} key @param {HTMLElement} target */
function answersKey(key, target) {
  const rows = findAll("button", byId("why"));
  if (key === "ArrowDown" || key === "ArrowUp") rows[rows.indexOf(target) + (key === "ArrowDown" ? 1 : -1)]?.focus();
  return key === "ArrowDown" || key === "ArrowUp";
}
