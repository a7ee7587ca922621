// Who ended the waits in and below a function, and what their holders were doing.

const MAX_WAKERS = 5;
const MAX_HOLDINGS = 6;

/** The selected weight of each kind of wait. @param {number[]} nodes @param {number} count */
function waitsBelow(nodes, count) {
  const [marks, weights, { leaf }, { extra }] = [below(nodes), new Float64Array(count), shaped, samples];
  for (let at = 0; at < leaf.length; at++) if (extra[at] > 0 && marks[leaf[at]]) weights[extra[at]] += selected[at];
  return weights;
}

/** @param {string} id @param {string} title @param {{weight: number, text: string, link: Link}[]} rows @param {number} most */
function linkTable(id, title, rows, most) {
  const row = (/** @type {(typeof rows)[0]} */ { weight, text, link }, /** @type {number} */ at) =>
    refocused(Object.assign(element("button", "row", cell(timeText(weight)), text), { title: text, onclick: () => follow(link) }), `${id} ${at}`);
  const shown = rows.sort((a, b) => b.weight - a.weight).slice(0, most);
  return rows.length > 0 ? [Object.assign(element("div", "", element("div", "row head", cell("waited"), title), ...shown.map(row), ...andMore(rows.length - shown.length)), { id })] : [];
}

/** @param {Holding} it */
function holdingText({ thread, tid, others, state: doing, functions, line }) {
  const who = `${thread} (${tid})${others > 0 ? ` and ${others} more` : ""}`;
  return `${who} ${doing} in ${functions.join(" ← ") || "[no stack]"}${line ? ` (${line})` : ""}`;
}

/** @param {number[]} nodes those of the function */
function waitTables(nodes) {
  if (!facts.waits) return [];
  const { kinds, wakers, places } = facts.waits;
  const [byWaker, byPlace] = [0, 1].map(() => /** @type {Map<number, number>} */ (new Map()));
  waitsBelow(nodes, kinds.length).forEach((weight, kind) => {
    [byWaker, byPlace].forEach((sums, at) => {
      const key = kinds[kind][at];
      if (weight > 0 && key !== null) sums.set(key, (sums.get(key) ?? 0) + weight);
    });
  });
  const ended = Array.from(byWaker, ([id, weight]) => ({ weight, text: `${wakers[id]} (${id})`, link: { id, time: null, function: null } }));
  const held = [...byPlace].flatMap(([place, weight]) =>
    places[place].holdings.map((it) => ({ weight: (it.weight * weight) / places[place].weight, text: holdingText(it), link: { id: it.tid, time: null, function: it.functions[1] ?? it.functions[0] } })),
  );
  const isPart = state.from || state.to || state.track;
  return [...linkTable("wakers", "until it was woken by", ended, MAX_WAKERS), ...linkTable("holders", `meanwhile the holder was${isPart ? ", by its shares in the whole recording" : ""}`, held, MAX_HOLDINGS)];
}
