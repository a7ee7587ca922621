"use strict";
// Zoom and search. Names are only ever read and written as text content.
const picture = document.documentElement;
const details = document.getElementById("details");
const HELP = "Click a box to zoom, and Esc to go back. Press / to search.";

// Parents come before their children, and siblings from left to right.
const boxes = Array.from(document.getElementById("frames").children, (element) => {
  const [name, facts] = element.firstChild.textContent.split("\n");
  const start = Number(element.dataset.start);
  const end = start + Number(element.dataset.weight);
  return { element, name, facts, start, end, y: Number(element.getAttribute("y")) };
});

function create(namespace, tag, attributes, parent) {
  const element = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return parent.appendChild(element);
}

const holder = create("2000/svg", "foreignObject", { x: "74.5%", y: 4, width: "25%", height: 24 }, picture);
const input = create("1999/xhtml", "input", { id: "search", placeholder: "Search" }, holder);
const matched = create("2000/svg", "text", { id: "matched", x: "99.5%", y: 57, "text-anchor": "end" }, picture);

// As `abbreviate` in Rust, from the name without type arguments that <desc> holds.
function label(element, name, pixels) {
  const letters = pixels / 6.8;
  if (letters < 3) return "";
  if (name.length <= letters) return name;
  const scopes = element.querySelector("desc").textContent.split("::");
  while (scopes.length > 1 && scopes.join("::").length > letters) scopes.shift();
  return scopes.join("::");
}

function zoom(focus) {
  const pixels = window.innerWidth;
  const percent = (weight) => (100 * weight) / Math.max(focus.end - focus.start, 1);
  for (const { element, name, start, end, y } of boxes) {
    const [left, right] = [Math.max(start, focus.start), Math.min(end, focus.end)];
    element.classList.toggle("hidden", left >= right);
    if (left >= right) continue;
    element.classList.toggle("caller", y < focus.y);
    element.setAttribute("x", `${percent(left - focus.start)}%`);
    element.setAttribute("width", `${percent(right - left)}%`);
    element.lastChild.textContent = label(element, name, (percent(right - left) * pixels) / 100);
  }
}

function search() {
  const term = input.value.toLowerCase();
  let [samples, weight, counted] = [0, 0, 0];
  for (const { element, name, start, end } of boxes) {
    const isMatch = term !== "" && element !== boxes[0].element && name.toLowerCase().includes(term);
    element.classList.toggle("match", isMatch);
    // A match below another is part of it.
    if (isMatch && start >= counted) {
      samples += Number(element.dataset.samples);
      [weight, counted] = [weight + end - start, end];
    }
  }
  const share = ((100 * weight) / Math.max(boxes[0].end, 1)).toFixed(1);
  const [, mark = "", noun = "samples"] = document.querySelector("[data-samples] title")?.textContent.match(/\n(~?)\d+ (\w+)/) ?? [];
  matched.textContent = term === "" ? "" : `Matched: ${mark}${samples} ${noun}, ${share}%`;
}

for (const box of boxes) {
  box.element.onclick = () => zoom(box);
  box.element.onmouseenter = () => (details.textContent = `${box.facts}: ${box.name}`);
  box.element.onmouseleave = () => (details.textContent = HELP);
}
input.oninput = search;
window.onkeydown = (event) => {
  if (event.key === "Escape") {
    input.value = "";
    input.blur();
    search();
    zoom(boxes[0]);
  } else if (event.target !== input && (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey)))) {
    event.preventDefault();
    input.focus();
  }
};
details.textContent = HELP;
picture.setAttribute("width", "100%");
zoom(boxes[0]);
