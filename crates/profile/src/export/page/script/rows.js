// A function's row in any table, and the heading for such rows.

/** @param {string} text @param {string} className */
const cell = (text, className = "") => element("span", `number ${className}`, text);

/** @param {Weight} weight */
function stateBar(weight) {
  const part = (/** @type {number} */ time, /** @type {number} */ at) => Object.assign(element("i", ""), { style: `flex: ${time / weight[0]}; background: ${STATE_COLOURS[at]}` });
  return element("span", "bar", ...(weight[0] > 0 ? byState(weight).map(part) : []));
}

/** A comparison has room for one measure. @param {Sums} it @param {Measure} measure */
function cellsOf(it, measure) {
  if (facts.comparison) {
    const verdict = judge(it, measure);
    return [...sidesOf(it[measure]).map((side) => cell(side ? weightText(side) : "")), cell(percentText(it[measure])), cell(verdictWord(verdict), `verdict ${verdict}`)];
  }
  const cells = [it.total[0], it.self[0]].flatMap((weight) => (weight ? [shareText(weight), weightText(weight)] : ["", ""])).map((text) => cell(text));
  return facts.waits ? [...cells, ...byState(it.total).map((time) => cell(time ? timeText(time) : "", "wide")), stateBar(it.total)] : cells;
}

/** @param {...(Node | string)} rest */
function heading(...rest) {
  const cells = facts.comparison ? [cell("before"), cell("after"), cell("change"), cell("verdict", "verdict")] : ["total", "", "self", ""].map((text) => cell(text));
  const states = facts.waits ? [...STATES.map((name) => cell(name, "wide")), element("span", "bar")] : [];
  return element("div", "row head", ...cells, ...states, ...rest);
}

/** About how many pixels a table of some width has left for names. @param {number} width */
const roomIn = (width) => width - 324 - (facts.waits ? 52 : 0) - (width < 900 ? 0 : facts.waits ? 216 : facts.comparison ? 150 : 0);

/** @param {Sums} it @param {Measure} measure @param {number} room pixels for its name @param {...Node} before */
function functionRow(it, measure, room, ...before) {
  const letters = clamp(Math.floor(room / 7), 30, 90);
  const name = element("span", `name ${kindOf(it.fn)}`, fittedName(it.fn, letters));
  const row = element("div", "row", ...cellsOf(it, measure), ...before, name, element("span", "library", libraryOf(it.fn)));
  row.classList.toggle("match", Boolean(matches?.[it.fn]));
  [row.dataset.fn, row.title] = [`${it.fn}`, nameOf(it.fn)];
  row.onmouseenter = () => tell(sumsText(it));
  row.onmouseleave = () => tell();
  return row;
}

/** @param {number} count */
const andMore = (count) => (count > 0 ? [element("div", "row faint", cell(""), `and ${count.toLocaleString("en")} more`)] : []);
