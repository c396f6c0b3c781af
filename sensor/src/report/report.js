// @ts-check
// The list of actions has elements only for the rows in view. Text goes in as text nodes alone.
"use strict";

/**
 * Milliseconds since 1970, turn, process id, program, capability, resource, notes and mark.
 * @typedef {[number, number, number, string, string, string, string, number]} Action
 */

const ROW_HEIGHT = 26;
const SPARE_ROWS = 10;
const FIRST_HOUSEKEEPING = 1_000_000_000;
const MARKS = ["plain", "telling", "evidence"];

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const capability = /** @type {HTMLSelectElement} */ (byId("capability"));
const telling = /** @type {HTMLInputElement} */ (byId("telling"));
const housekeeping = /** @type {HTMLInputElement} */ (byId("housekeeping"));
const [list, rows, detail] = ["list", "rows", "detail"].map(byId);

/** @type {Action[]} */
const actions = JSON.parse(byId("data").textContent ?? "[]");
/** @type {Action[]} */
let found = actions;
/** @type {string[] | undefined} Made at the first search. */
let texts;

/** @type {(tag: string, text: string, className?: string) => HTMLElement} */
function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** @type {(action: Action, index: number) => HTMLElement} */
function row([time, turn, pid, program, did, resource, notes, mark], index) {
  const [line, instant] = [element("div", "", `row ${MARKS[mark]}`), new Date(time).toISOString()];
  const last = element("span", resource);
  last.append(element("small", notes));
  const isCall = turn < FIRST_HOUSEKEEPING;
  const first = [instant.slice(11, 23), isCall ? String(turn) : "–", program, did];
  line.append(...first.map((text) => element("span", text)), last);
  line.style.top = `${index * ROW_HEIGHT}px`;
  line.addEventListener("click", () => {
    detail.textContent = `${instant}, ${isCall ? `turn ${turn}` : "housekeeping"}, process ${pid}\n${program} ${did} ${resource}\n${notes}`;
    detail.hidden = false;
  });
  return line;
}

/** @type {() => void} */
function draw() {
  const first = Math.max(0, Math.floor(list.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  const count = Math.ceil(list.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
  rows.replaceChildren(...found.slice(first, first + count).map((it, index) => row(it, first + index)));
}

/** @type {() => void} */
function filter() {
  const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const turns = terms.flatMap((it) => it.match(/^turn:(\d+)$/)?.slice(1).map(Number) ?? []);
  const words = terms.filter((it) => !/^turn:\d+$/.test(it));
  if (words.length > 0) {
    texts ??= actions.map((it) => it.slice(3, 7).join(" ").toLowerCase());
  }
  const [wanted, isNarrow] = [capability.value, telling.checked];
  // A search looks everywhere.
  const isUnfolded = housekeeping.checked || terms.length > 0 || wanted !== "";
  found = actions.filter(
    (it, index) =>
      (isUnfolded || it[1] < FIRST_HOUSEKEEPING || it[7] > 0) &&
      (wanted === "" || it[4] === wanted) &&
      (!isNarrow || it[7] > 0) &&
      (turns.length === 0 || turns.includes(it[1])) &&
      words.every((word) => texts?.[index].includes(word)),
  );
  byId("count").textContent = `${found.length.toLocaleString("en")} of ${actions.length.toLocaleString("en")}`;
  rows.style.height = `${found.length * ROW_HEIGHT}px`;
  list.scrollTop = 0;
  draw();
}

for (const control of [search, capability, telling, housekeeping]) {
  control.addEventListener("input", filter);
}
list.addEventListener("scroll", draw);
window.addEventListener("resize", draw);

for (const link of document.querySelectorAll("[data-turn]")) {
  link.addEventListener("click", () => {
    [search.value, capability.value, telling.checked] = [`turn:${link.getAttribute("data-turn")}`, "", false];
    filter();
    byId("actions").scrollIntoView();
  });
}

byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

filter();
