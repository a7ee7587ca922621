// Making and finding elements. A name only ever becomes a text node, or pixels.

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id @returns {T}
 */
const byId = (id) => /** @type {T} */ (document.getElementById(id));

/** @param {string} id @returns {HTMLInputElement} */
const inputById = (id) => byId(id);

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement[]} */
const findAll = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {...(Node | string)} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Has the focus come back to an element that replaces this one.
 * @template {HTMLElement} T
 * @param {T} made @param {string} identity
 */
function refocused(made, identity) {
  made.dataset.focus = identity;
  return made;
}

/** @param {string} text @param {string} title @param {() => void} onclick */
const button = (text, title, onclick) => Object.assign(element("button", "", text), { title, onclick });

/** @param {HTMLCanvasElement} canvas */
const penOf = (canvas) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/** @param {number} value @param {number} least @param {number} most */
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/**
 * The first index from `low` to `high` whose value is at least `wanted`, the values being in order.
 * @param {ArrayLike<number>} values @param {number} wanted @param {number} low @param {number} high
 */
function firstFrom(values, wanted, low = 0, high = values.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}
