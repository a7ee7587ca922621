// The tables that say why: slow calls, holders and the critical path. A click on a row selects what it tells of.

/** @param {{time: ?{start: number, end: number}, id: ?number, function: ?string}} link */
function follow({ time, id, function: name }) {
  const track = [`t${id}.`, `p${id}.`].flatMap((start) => [...tracksById.keys()].filter((it) => it.startsWith(start)))[0];
  const seconds = (nanoseconds) => (time ? `${nanoseconds / 1e9}` : "");
  const fn = facts.names.indexOf(name);
  // A sample at the very end is the call's too.
  change({ view: "flame", zoom: "", hide: "", from: seconds(time?.start), to: seconds(time?.end + 1), track: track ?? "", fn: fn < 0 ? "" : `${fn}` });
}

function startAnswers() {
  const row = ({ text, link }) => {
    if (!link) return element("div", "row code", text);
    return Object.assign(element("button", "row code", text), { onclick: () => follow(link) });
  };
  const table = ([title, rows]) => element("section", "", element("div", "row head code", title), ...rows.map(row));
  byId("why").append(...facts.answers.map(table));
  document.querySelector("[data-view=why]").hidden = facts.answers.length === 0;
}
