// Sorts tables, and filters table rows and gallery images. All state is kept in the URL's query
// string, so that a view can be shared and the Back button restores it.

const selectAll = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const readState = () => new URLSearchParams(location.search);

const tables = selectAll("table.sortable");
const originalRows = new Map(tables.map((table) => [table, [...table.tBodies[0].rows]]));
const filterFields = selectAll("form.filters [name]");

function updateState(modify) {
  const url = new URL(location);
  modify(url.searchParams);
  history.replaceState(null, "", url);
  applyState();
}

// Normalises text so that the query "shepp logan 1%" finds shepp-logan-submatrix-1pct.
function splitWords(text) {
  return text.toLowerCase().replace(/\s*%/g, "pct").split(/[^\p{L}\p{N}.]+/u).filter(Boolean);
}

// Returns the words by which an element is found. Scores and collapsed content are excluded.
function getSearchWords(element) {
  const children = selectAll(":scope > :not(.score, .rank, .best-entry)", element);
  const texts = [];
  for (const child of children.filter((child) => !child.querySelector("details"))) {
    const walker = document.createTreeWalker(child, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) texts.push(walker.currentNode.data);
  }
  return splitWords(texts.join(" "));
}

function matchesFilters(element, state) {
  const [preset, source, entries] = [state.get("preset"), state.get("source"), state.getAll("show")];
  const prefixes = splitWords(state.get("find") ?? "");
  const words = prefixes.length ? getSearchWords(element) : [];
  const { dataset } = element;
  return (
    prefixes.every((prefix) => words.some((word) => word.startsWith(prefix))) &&
    (!preset || !dataset.preset || dataset.preset === preset) && // a row without a preset matches any
    (!source || dataset.source === source) &&
    (!entries.length || !dataset.entry || entries.includes(dataset.entry))
  );
}

function getSortKey(row, columnIndex) {
  const cell = row.cells[columnIndex];
  const text = cell.dataset.value ?? cell.textContent.trim();
  return text === "" || isNaN(text) ? text : Number(text);
}

// `direction` is 1 for ascending and -1 for descending. Empty cells come last in both.
function compareKeys(a, b, direction) {
  if (a === "" && b === "") return 0;
  if (a === "" || b === "") return a === "" ? 1 : -1;
  if (typeof a === "number" && typeof b === "number") return direction * (a - b);
  return direction * `${a}`.localeCompare(b, "en", { numeric: true });
}

// `order` is the column's number, from 1, negated for descending. Any other value restores the
// original order.
function sortTable(table, order) {
  const headers = [...table.tHead.rows[0].cells];
  const columnIndex = headers.findIndex((_, index) => index + 1 === Math.abs(order));
  const rows = [...originalRows.get(table)];
  if (columnIndex >= 0) {
    rows.sort((a, b) => compareKeys(getSortKey(a, columnIndex), getSortKey(b, columnIndex), Math.sign(order)));
  }
  table.tBodies[0].append(...rows);
  const direction = order > 0 ? "ascending" : "descending";
  headers.forEach((header, index) => {
    header.ariaSort = index === columnIndex ? direction : null;
  });
}

function applyState() {
  const state = readState();
  for (const field of filterFields) {
    if (field.type === "checkbox") field.checked = state.has(field.name, field.value);
    else field.value = state.get(field.name) ?? "";
  }
  for (const table of tables) sortTable(table, Number(state.get(`sort-${table.id}`)));
  for (const element of selectAll("[data-source]")) element.hidden = !matchesFilters(element, state);
  for (const message of selectAll(".no-match")) {
    const candidates = selectAll("[data-source]", message.parentElement);
    message.hidden = !candidates.length || candidates.some((candidate) => !candidate.hidden);
  }
  if (state.has("find")) {
    for (const details of selectAll("[data-opens-on-find]")) details.open = true;
  }
}

function addSortButtons(table) {
  [...table.tHead.rows[0].cells].forEach((header, index) => {
    const button = document.createElement("button");
    button.append(header.firstChild);
    header.prepend(button);
    button.onclick = () => {
      const order = header.ariaSort === "ascending" ? -(index + 1) : index + 1;
      updateState((state) => state.set(`sort-${table.id}`, order));
    };
  });
}

function storeFieldValue({ type, name, value, checked }, state) {
  if (type === "checkbox") {
    if (checked) state.append(name, value);
    else state.delete(name, value);
  } else if (value) state.set(name, value);
  else state.delete(name);
}

tables.forEach(addSortButtons);
for (const field of filterFields) {
  field.form.hidden = false; // the forms stay hidden without JavaScript
  field.form.onsubmit = (event) => event.preventDefault();
  field.oninput = () => updateState((state) => storeFieldValue(field, state));
}
addEventListener("popstate", applyState);
applyState();
