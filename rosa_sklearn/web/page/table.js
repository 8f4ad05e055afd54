// The sortable table of results.
import { createElement, getElement, renderFormula, renderPendingStatus, setText } from "./dom.js";
import { capitalize, formatCount, formatNumber, formatResult, formatTitle } from "./format.js";
import { getVerdict } from "./rows.js";

const PAGE_SIZE = 200; // rows; rendering more at once is slow
const KEY_OFFSETS = {
  ArrowUp: -1,
  ArrowDown: 1,
  PageUp: -10,
  PageDown: 10,
  Home: -Infinity,
  End: Infinity,
};
const compareText = new Intl.Collator("en", { numeric: true }).compare;

// A column has a `label` and an optional `unit`, a `className`, `getSortKey` and `renderCell`.
function defineColumns({ outputs, inputs }) {
  const inputColumns = [
    {
      label: "Structure",
      className: "identifier",
      getSortKey: (row) => row.displayId,
      renderCell: (row) => [
        createElement("button", "name"),
        createElement("small", "annotation file-name", row.file),
      ],
    },
    {
      label: "Formula",
      className: "formula",
      getSortKey: (row) => row.formula,
      renderCell: renderComposition,
    },
    { ...defineNumberColumn((row) => row.atoms), label: "Atoms", className: "number atom-count" },
    ...inputs.map((input) => ({
      ...input,
      ...defineNumberColumn((row) => row.inputs[input.name]),
    })),
  ];
  // The verdict precedes the predictions, so that it stays in view with any number of models.
  const verdictColumn = {
    label: "Verdict",
    className: "assessment",
    getSortKey: (row) => row.results && getVerdict(row),
    renderCell(row) {
      const verdict = getVerdict(row);
      return [createElement("span", `verdict ${verdict.toLowerCase()}`, verdict)];
    },
  };
  return { inputColumns, resultColumns: [verdictColumn, ...outputs.map(defineOutputColumn)] };
}

function defineNumberColumn(getValue) {
  const renderCell = (row) => [formatNumber(getValue(row) ?? "")];
  return { className: "number", getSortKey: getValue, renderCell };
}

function defineOutputColumn({ label, unit }, index) {
  return {
    label,
    unit,
    className: "number",
    getSortKey: (row) => row.results && getResultSortKey(row.results[index]),
    renderCell(row) {
      const { value, uncertainty } = formatResult(row.results[index]);
      const className = row.results[index].familiar === false ? "value unreliable" : "value";
      return [
        createElement("span", className, value),
        createElement("small", "annotation", uncertainty),
      ];
    },
  };
}

function renderComposition({ formula = "", partial_occupancies, missing_atoms }) {
  const notes = [];
  if (partial_occupancies) notes.push(`occupancy ${partial_occupancies}`);
  if (missing_atoms) notes.push(`missing ${missing_atoms}`);
  return [
    ...renderFormula(formula),
    ...notes.map((note) => createElement("small", "annotation caveat", note)),
  ];
}

// Classes are sorted by name, and within a class by probability.
function getResultSortKey({ prediction, probabilities }) {
  if (!probabilities) return typeof prediction === "number" ? prediction : `${prediction}`;
  return `${prediction} ${Math.round(1e9 * Math.max(...Object.values(probabilities)))}`;
}

function getStatus(row) {
  if (row.results) return "succeeded";
  if (row.problem) return "failed";
  if (row.isStopped) return "stopped";
  return row.isRunning ? "running" : "waiting";
}

function createCell(column, row) {
  const cell = createElement("td", column.className, ...column.renderCell(row));
  cell.dataset.title = formatTitle(column); // for narrow screens, which have no header row
  return cell;
}

// Return the cell that replaces the results of a row that has none.
function createStatusCell(row, status, colSpan) {
  let message = renderPendingStatus();
  if (status === "failed") message = [row.problem];
  else if (status === "stopped") message = ["Not calculated"];
  else if (status === "waiting") message = ["Waiting"];
  const className = status === "failed" ? "problem" : "pending";
  const cell = createElement("td", className, createElement("p", "message", ...message));
  return Object.assign(cell, { colSpan });
}

// Rows without a value come last in both directions.
function sortRows(rows, { getSortKey, direction }) {
  const compareKeys = (a, b) => {
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
    return direction * (typeof a === "number" ? a - b : compareText(a, b));
  };
  return rows
    .map((row) => [getSortKey(row), row])
    .sort(([a], [b]) => compareKeys(a, b))
    .map(([, row]) => row);
}

export class ResultTable {
  sortedRows = [];
  #rows = [];
  #selectedRow = null;
  #rowElements = new WeakMap();
  #columns;
  #sortOrder;
  #rowLimit;
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    getElement("show-more").onclick = () => this.#selectRow(this.#rowLimit);
    getElement("rows").onkeydown = (event) => {
      if (!(event.key in KEY_OFFSETS)) return;
      event.preventDefault();
      const maxIndex = Math.min(this.sortedRows.length - 1, this.#rowLimit);
      const index = event.target.closest("tr").sectionRowIndex + KEY_OFFSETS[event.key];
      this.#selectRow(Math.max(0, Math.min(maxIndex, index)));
    };
  }

  setColumns(serverInfo) {
    this.#columns = defineColumns(serverInfo);
    this.#sortOrder = null;
    this.#rowLimit = PAGE_SIZE;
    const columns = [...this.#columns.inputColumns, ...this.#columns.resultColumns];
    getElement("headers").replaceChildren(...columns.map((column) => this.#createHeader(column)));
  }

  renderRows(rows, selectedRow) {
    this.#rows = rows;
    this.#selectedRow = selectedRow;
    this.sortedRows = this.#sortOrder ? sortRows(rows, this.#sortOrder) : rows;
    const visibleRows = this.sortedRows.slice(0, this.#rowLimit);
    const [body, focusedElement] = [getElement("rows"), document.activeElement];
    // The table is one tab stop, and the arrow keys move within it.
    const tabStopIndex = Math.max(0, visibleRows.indexOf(selectedRow));
    for (const [index, row] of visibleRows.entries()) {
      const element = this.#renderRow(row);
      element.ariaCurrent = row === selectedRow ? "true" : null;
      element.querySelector(".name").tabIndex = index === tabStopIndex ? 0 : -1;
      if (body.rows[index] !== element) body.insertBefore(element, body.rows[index] ?? null);
    }
    while (body.rows.length > visibleRows.length) body.deleteRow(-1);
    // Moving an element removes its focus.
    if (body.contains(focusedElement)) focusedElement.focus({ preventScroll: true });
    const hiddenCount = rows.length - visibleRows.length;
    getElement("show-more").hidden = !hiddenCount;
    setText(getElement("show-more"), `Show more (${formatCount(hiddenCount, "row")} left)`);
  }

  #selectRow(index) {
    if (index >= this.#rowLimit) this.#rowLimit += PAGE_SIZE;
    this.#onSelect(this.sortedRows[index]);
    getElement("rows").rows[index].querySelector(".name").focus();
  }

  #createHeader({ label, unit, className, getSortKey }) {
    const button = createElement(
      "button",
      "sort-button",
      createElement("span", "column-label", capitalize(label)),
      createElement("small", "annotation", unit ?? ""),
    );
    const header = Object.assign(createElement("th", className, button), { scope: "col" });
    button.onclick = () => {
      const direction = header.ariaSort === "ascending" ? -1 : 1;
      for (const otherHeader of getElement("headers").cells) otherHeader.ariaSort = null;
      header.ariaSort = direction > 0 ? "ascending" : "descending";
      this.#sortOrder = { getSortKey, direction };
      this.renderRows(this.#rows, this.#selectedRow);
      getElement("table-viewport").scrollTop = 0;
    };
    return header;
  }

  #createRowElement(row) {
    const cells = this.#columns.inputColumns.map((column) => createCell(column, row));
    const element = createElement("tr", "", ...cells);
    element.onclick = () => {
      this.#selectRow(element.sectionRowIndex);
      getElement("details-title").scrollIntoView({ block: "nearest" });
    };
    return element;
  }

  // Return the row's cached element, updated to its current status.
  #renderRow(row) {
    const { inputColumns, resultColumns } = this.#columns;
    if (!this.#rowElements.has(row)) this.#rowElements.set(row, this.#createRowElement(row));
    const [element, status] = [this.#rowElements.get(row), getStatus(row)];
    setText(element.querySelector(".name"), row.displayId);
    element.querySelector(".file-name").hidden = !row.needsFileName;
    if (element.dataset.status === status) return element;
    element.dataset.status = status;
    while (element.cells.length > inputColumns.length) element.deleteCell(-1);
    if (row.results) element.append(...resultColumns.map((column) => createCell(column, row)));
    else element.append(createStatusCell(row, status, resultColumns.length));
    return element;
  }
}
