"use strict";
// Whatever comes from a model enters the page as a text node, never as markup.
const byId = (id) => document.getElementById(id);
const { ids, forms, rows: details } = JSON.parse(byId("details").textContent);
const rows = [...document.querySelectorAll("tr.row")].map((line, index) => ({
  ...details[index],
  operators: details[index].operators.map(([form, count]) => [...forms[form], count]),
  line,
  toggle: line.querySelector("button"),
  statuses: [...line.querySelectorAll(".status")].map((badge) => badge.textContent),
  section: line.closest("section"),
}));
const NAMES_IN_VIEW = 3;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child));
  return made;
}

const badge = (status) => element("span", "status " + status, status);

function inColumn(cell, column) {
  cell.dataset.column = column;
  return cell;
}

function fixLine(command) {
  const code = element("code", "", command);
  const button = element("button", "", "Copy");
  button.setAttribute("aria-live", "polite");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      // There is no clipboard API over plain HTTP, or in some notebooks.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  return element("div", "fix card", element("b", "", "Fix"), code, button);
}

function blockerItem({ title, status, detail, nodes }) {
  const names = element("code", "", nodes.join(", "));
  const list = nodes.length > NAMES_IN_VIEW
    ? element("details", "", element("summary", "", nodes.length + " names"), names)
    : nodes.length && element("p", "", names);
  return element("li", "", title, " ", badge(status), detail && element("p", "", detail), list);
}

function findingBlock({ backends, status, detail, blockers, fix }) {
  const block = element(
    "div", "finding",
    element("h3", "", backends.join(", "), " ", badge(status)),
    detail && element("p", "", detail),
    blockers.length && element("ul", "", ...blockers.map(blockerItem)),
    fix && fixLine(fix),
  );
  block.dataset.column = backends.map((id) => ids.indexOf(id)).join(" ");
  return block;
}

function operatorTable({ operators, section }) {
  const failing = ([, , statuses]) => statuses.some((status) => status !== "ok");
  const lines = operators
    .toSorted((a, b) => failing(b) - failing(a))
    .map(([title, signature, statuses, count]) => element(
      "tr", "",
      element("th", "", title, " ", element("small", "", signature)),
      element("td", "", String(count)),
      ...statuses.map((status, column) => inColumn(element("td", "", badge(status)), column)),
    ));
  const head = element(
    "tr", "", element("th", "", "Operator"), element("th", "", section.dataset.unit),
    ...ids.map((id, column) => inColumn(element("th", "", id), column)),
  );
  const table = element("table", "", element("thead", "", head), element("tbody", "", ...lines));
  return element("div", "card", table);
}

function panelOf(row) {
  const cell = element(
    "td", "",
    ...row.findings.map(findingBlock),
    row.reference && element("p", "reference", "Compared with " + row.reference + "."),
    row.operators.length && operatorTable(row),
  );
  cell.colSpan = ids.length + 1;
  return element("tr", "panel", cell);
}

function expand(row) {
  if (row.panel) {
    row.panel.remove();
    row.panel = null;
  } else {
    row.line.after((row.panel = panelOf(row)));
    showColumns(row.panel);
  }
  row.toggle.setAttribute("aria-expanded", Boolean(row.panel));
}

function showColumns(root) {
  const column = byId("backend").value;
  for (const part of root.querySelectorAll("[data-column]")) {
    part.hidden = column !== "" && !part.dataset.column.split(" ").includes(column);
  }
}

function searchText(row) {
  return (row.text ??= [
    row.toggle.textContent,
    ...row.operators.map(([title]) => title),
    ...row.findings.flatMap(({ detail, blockers }) => [
      detail, ...blockers.flatMap((blocker) => [blocker.detail, ...blocker.nodes]),
    ]),
  ].join("\n").toLowerCase());
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [wanted, column] = [byId("status").value, byId("backend").value];
  const fits = (status) => (wanted === "not-ok" ? status !== "ok" : status === wanted);
  for (const row of rows) {
    const statuses = column === "" ? row.statuses : [row.statuses[column]];
    const found = words.every((word) => searchText(row).includes(word));
    row.line.hidden = !found || (wanted !== "" && !statuses.some(fits));
    if (row.panel) row.panel.hidden = row.line.hidden;
  }
  for (const section of document.querySelectorAll("section[data-unit]")) {
    const own = rows.filter((row) => row.section === section);
    const shown = own.filter((row) => !row.line.hidden).length;
    section.querySelector(".shown").textContent = shown + " of " + own.length;
    section.querySelector(".empty").hidden = shown > 0;
  }
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const settings = document.documentElement.dataset;
const isDark = () => (settings.theme ? settings.theme === "dark" : systemIsDark.matches);
const labelTheme = () => (byId("theme").textContent = isDark() ? "Light theme" : "Dark theme");

function refresh() {
  showColumns(document);
  filter();
  labelTheme();
}

for (const row of rows) row.line.onclick = () => expand(row);
byId("search").oninput = byId("status").onchange = filter;
byId("backend").onchange = refresh;
byId("theme").onclick = () => {
  settings.theme = isDark() ? "light" : "dark";
  labelTheme();
};
systemIsDark.onchange = labelTheme;
// A browser puts back the values of the filters when it returns to the page.
addEventListener("pageshow", refresh);
refresh();
