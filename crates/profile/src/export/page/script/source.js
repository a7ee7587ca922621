// A function's lines with their cost, and their text where the page has it.

/** The most lines that are listed without their text. */
const MAX_BARE_LINES = 60;

/** @typedef {{file: string, line: number, sums: Sums}} Line */

/** @param {number} fn @returns {Line[]} */
function linesOf(fn) {
  const { firstLines, lineFiles, lineNumbers, texts } = facts.code;
  const marks = new Uint8Array(lineNumbers.length).fill(1, firstLines[fn], firstLines[fn + 1]);
  const groups = grouped(nodesAmong(marks, byLine), (node) => byLine.key[node]);
  return Array.from(groups, ([key, nodes]) => ({ file: texts[lineFiles[key]], line: lineNumbers[key], sums: sumsOf(byLine, fn, nodes) }));
}

/**
 * One file, and the sides of a comparison whose lines are its lines.
 * @typedef {{file: string, lines: [number, string][], notes: string[], sides: number[]}} Sheet
 * @param {number} fn @returns {Sheet[]}
 */
function sheetsOf(fn) {
  const sheets = facts.code.listings[fn].map(({ file, lines, note, side }) => ({ file, lines, notes: note ? [note] : [], sides: [side ?? 1] }));
  const [after, before] = sheets;
  const why = facts.code.texts[facts.code.whyNoSource[fn]];
  if (!after) return [{ file: "", lines: [], notes: why ? [why] : [], sides: [0, 1] }];
  if (before?.file !== after.file) return sheets;
  // The file has been edited since, so the old build's lines are not these.
  if (before.notes.length > after.notes.length) return [{ ...after, notes: ["This file has changed since the first side was built, so that side's lines are left out."] }];
  return [{ ...after, lines: [...new Map([...before.lines, ...after.lines])].sort((a, b) => a[0] - b[0]), sides: [0, 1] }];
}

/** @param {Sheet} sheet @param {Line[]} lines */
function sheetRows(sheet, lines) {
  const sides = (/** @type {Line} */ it) => sidesOf(it.sums.total).map((weight, side) => (sheet.sides.includes(side) ? weight : 0));
  const heat = (/** @type {Line} */ it) => (facts.comparison ? Math.max(...sides(it)) : it.sums.total[0]);
  const most = lines.reduce((max, it) => Math.max(max, heat(it)), 0);
  const cells = (/** @type {Line} */ it) => {
    const [total, self] = [it.sums.total[0], it.sums.self[0]];
    return facts.comparison ? sides(it).map((weight) => (weight ? weightText(weight) : "")) : [shareText(total), weightText(total), self ? weightText(self) : ""];
  };
  const titles = facts.comparison ? ["before", "after"] : ["total", "", "self"];
  /** @param {Line | undefined} it @param {string} place @param {string} text */
  const row = (it, place, text) => {
    const made = element("div", "row", ...(it ? cells(it) : titles.map(() => "")).map((words) => cell(words)), cell(place, "faint"), element("span", "code", text));
    if (!it) return made;
    made.title = amountText(it.sums.total);
    made.style.background = `linear-gradient(to right, var(--heat) ${(100 * heat(it)) / (most || 1)}%, transparent 0)`;
    made.classList.toggle("hottest", heat(it) === most);
    return made;
  };
  const own = new Map(lines.filter((it) => it.file === sheet.file).map((it) => [it.line, it]));
  const quoted = sheet.lines.flatMap(([line, text], at) => {
    const skipped = at > 0 ? line - sheet.lines[at - 1][0] - 1 : 0;
    const gap = skipped > 0 ? [element("div", "row skipped faint", `⋯ ${skipped} ${skipped === 1 ? "line" : "lines"} left out`)] : [];
    return [...gap, row(own.get(line), `${line}`, text)];
  });
  const isQuoted = new Set(sheet.lines.map(([line]) => own.get(line)));
  const others = lines.filter((it) => heat(it) > 0 && !isQuoted.has(it)).sort((a, b) => heat(b) - heat(a));
  const bare = others.slice(0, MAX_BARE_LINES).map((it) => row(it, `${it.line || ""}`, it.line ? `in ${it.file.split("/").at(-1)}` : "no known line"));
  const head = element("div", "row head", ...[...titles, "line"].map((text) => cell(text)), element("span", "", sheet.file));
  return [head, ...sheet.notes.map((note) => element("p", "warn", note)), ...quoted, ...bare, ...andMore(others.length - bare.length)];
}

/** @param {number} fn */
function showSource(fn) {
  const view = byId("source");
  view.hidden = ["process", "cut_off", "gap"].includes(kindOf(fn));
  if (view.hidden) return view.replaceChildren();
  const lines = linesOf(fn);
  view.replaceChildren(...sheetsOf(fn).map((sheet) => element("div", "", ...sheetRows(sheet, lines))));
  const [hottest] = findAll(".hottest", view);
  view.scrollTop = hottest ? hottest.offsetTop - view.clientHeight / 2 : 0;
}
