// The table of trials: sorting, paging, and the rows that the filter lets through.

const PAGE_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });
const view = { column: 0, descending: false, page: 0, chosen: null, rows: table.rows };
const numeric = table.columns.map((_, column) =>
  table.rows.every((row) => typeof row[column][1] !== "string"),
);

function compareKeys(a, b) {
  if (a === null || b === null) return (a === null) - (b === null);
  const sign = view.descending ? -1 : 1;
  if (typeof a !== typeof b) return typeof a === "number" ? -sign : sign;
  return sign * (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
}

function selectRows(changes) {
  Object.assign(view, changes);
  let mistake = "";
  try {
    view.rows = table.rows
      .filter(parseFilter(element("filter").value))
      .sort((a, b) => compareKeys(a[view.column][1], b[view.column][1]));
  } catch (error) {
    if (!(error instanceof FilterMistake)) throw error;
    [view.rows, mistake] = [[], error.message];
  }
  element("mistake").textContent = mistake;
  element("filter").setAttribute("aria-invalid", Boolean(mistake));
  drawTable({ page: 0 });
}

function rowElement(row) {
  const number = numberOf(row);
  const line = make("tr", {});
  line.dataset.trial = number;
  line.classList.toggle("best", best.has(number));
  line.classList.toggle("chosen", number === view.chosen);
  row.forEach(([text, key], column) => {
    const cell = line.insertCell();
    cell.append(column ? text : trialLink(number));
    if (key !== null && !table.columns[column].unit) cell.title = key;
    cell.classList.toggle("number", numeric[column]);
    cell.classList.toggle("missing", key === null);
  });
  line.cells[1].classList.add("dot");
  line.cells[1].dataset.outcome = row[1][0];
  return line;
}

function drawTable(changes) {
  Object.assign(view, changes);
  const first = view.page * PAGE_ROWS;
  const shown = view.rows.slice(first, first + PAGE_ROWS);
  const { tHead, tBodies, parentElement } = element("trial-table");
  tBodies[0].replaceChildren(...shown.map(rowElement));
  parentElement.scrollTop = 0;
  [...tHead.rows[0].cells].forEach((heading, column) => {
    if (column !== view.column) heading.removeAttribute("aria-sort");
    else heading.setAttribute("aria-sort", view.descending ? "descending" : "ascending");
  });
  element("position").textContent = view.rows.length
    ? `${first + 1} to ${first + shown.length} of ${view.rows.length}`
    : "No trials";
  element("previous").disabled = view.page === 0;
  element("next").disabled = first + PAGE_ROWS >= view.rows.length;
}

const placeInTable = (number) => view.rows.findIndex((row) => numberOf(row) === number);

// The filter, the order and the scrolling stay as they are.
function markRow(number) {
  view.chosen = number;
  const page = Math.floor(placeInTable(number) / PAGE_ROWS);
  if (page >= 0 && page !== view.page) drawTable({ page });
  for (const line of element("trial-table").tBodies[0].rows) {
    line.classList.toggle("chosen", Number(line.dataset.trial) === number);
  }
}

function setUpTable() {
  const { tHead, tBodies } = element("trial-table");
  table.columns.forEach(({ name, hint = "" }, column) => {
    const onclick = () =>
      selectRows({ column, descending: column === view.column && !view.descending });
    const className = `${numeric[column] ? "number" : ""} ${name.length > 14 ? "long" : ""}`;
    const button = make("button", { onclick, title: hint }, name);
    tHead.rows[0].append(make("th", { scope: "col", className }, button));
  });
  tBodies[0].addEventListener("click", ({ target }) => {
    const isSelecting = !getSelection().isCollapsed && tBodies[0].contains(getSelection().focusNode);
    if (!target.closest("a") && !isSelecting) openTrial(target.closest("tr").dataset.trial);
  });
  element("filter").addEventListener("input", () => selectRows({}));
  element("previous").addEventListener("click", () => drawTable({ page: view.page - 1 }));
  element("next").addEventListener("click", () => drawTable({ page: view.page + 1 }));
  for (const link of document.querySelectorAll("a[data-filter]")) {
    link.addEventListener("click", () => {
      element("filter").value = link.dataset.filter;
      selectRows({});
    });
  }
  selectRows({});
}
