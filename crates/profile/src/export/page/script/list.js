// A list of any length under a heading, of which only the rows in sight are elements.

const LIST_ROW = 20;

class RowList {
  /** @param {string} id */
  constructor(id) {
    this.view = byId(id);
    this.window = element("div", "");
    this.body = element("div", "body", this.window);
    this.view.append(element("div", ""), this.body);
    this.view.onscroll = () => this.draw();
    this.count = 0;
    this.chosen = -1;
    /** Given an index and the first and last that are in sight. @type {(at: number, first: number, last: number) => HTMLElement} */
    this.rowAt = () => element("div", "");
    this.width = 0;
    /** What is in sight, once that is drawn. */
    this.drawn = "";
  }

  /** @param {HTMLElement} head @param {number} count @param {number} chosen @param {RowList["rowAt"]} rowAt */
  show(head, count, chosen, rowAt) {
    [this.count, this.chosen, this.rowAt, this.drawn] = [count, chosen, rowAt, ""];
    this.view.children[0].replaceWith(head);
    this.body.style.height = `${count * LIST_ROW}px`;
    this.reveal(chosen);
  }

  /** The heading covers one row. @param {number} at */
  reveal(at) {
    const { view } = this;
    if (at >= 0) view.scrollTop = clamp(view.scrollTop, (at + 3) * LIST_ROW - view.clientHeight, (at - 1) * LIST_ROW);
    this.draw();
  }

  /** How many rows a screen has. */
  screen() {
    return Math.floor(this.view.clientHeight / LIST_ROW) - 1;
  }

  draw() {
    const first = Math.floor(this.view.scrollTop / LIST_ROW);
    const last = Math.min(first + this.screen() + 2, this.count);
    this.width = this.view.clientWidth;
    if (this.drawn === `${first} ${last} ${this.width}`) return;
    this.drawn = `${first} ${last} ${this.width}`;
    const rows = Array.from({ length: last - first }, (_, at) => this.rowAt(first + at, first, last));
    const chosen = rows[this.chosen - first];
    chosen?.classList.add("chosen");
    this.view.setAttribute("aria-activedescendant", chosen ? (chosen.id = `${this.view.id}-chosen`) : "");
    this.window.style.transform = `translateY(${first * LIST_ROW}px)`;
    this.window.replaceChildren(...(this.count > 0 ? rows : [element("p", "faint", state.search ? "No function matches." : "Nothing is selected.")]));
  }

  /** The row that a key goes to, if it is one of those. @param {string} key */
  step(key) {
    /** @type {Record<string, number>} */
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: this.screen(), PageUp: -this.screen(), End: Infinity, Home: -Infinity };
    return Object.hasOwn(steps, key) && this.count > 0 ? clamp(this.chosen + steps[key], 0, this.count - 1) : undefined;
  }

  /** The next row that passes a test, going round. @param {number} step 1 or -1 @param {(at: number) => unknown} passes */
  next(step, passes) {
    const start = this.chosen < 0 && step < 0 ? 0 : this.chosen;
    for (let distance = 1; distance <= this.count; distance++) {
      const at = (start + step * distance + this.count) % this.count;
      if (passes(at)) return at;
    }
    return undefined;
  }
}
