// The entry point, which connects the form, the queue, the table and the details.
import { checkServer, pollServer, serverInfo } from "./api.js";
import { formatCsv } from "./csv.js";
import { renderDetails } from "./details.js";
import { createElement, getElement, setText } from "./dom.js";
import { clearFormError, readInputValues, renderInputFields } from "./form.js";
import { formatCount, formatInteger, formatList, formatPercent, formatTitle } from "./format.js";
import { PredictionQueue } from "./queue.js";
import { disambiguateRows, isFinished, isPending, isUnfamiliar } from "./rows.js";
import { ResultTable } from "./table.js";

const MAX_LISTED_ELEMENTS = 15;
const MAX_LISTED_FILES = 10;
const MAX_LISTED_OUTPUTS = 3;
const MIN_UNSAVED_ROWS_TO_CONFIRM = 20; // before the page is closed
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

const queue = new PredictionQueue(renderPage);
const table = new ResultTable((row) => {
  selectedRow = row;
  renderPage();
});
const downloadedRows = new WeakSet();
let archivedRows = []; // hidden by a change to the form
let selectedRow = null;
let isFormSubmitted = false; // with its current values
let shouldSelectFirstResult = false;

function renderPage() {
  const { rows } = queue;
  const firstResultRow = rows.find((row) => row.results);
  if (shouldSelectFirstResult) selectedRow ??= firstResultRow;
  disambiguateRows(rows);
  getElement("results").hidden = !rows.length;
  renderToolbar();
  renderStoppedNotice();
  getElement("restore").hidden = !archivedRows.length;
  setText(getElement("restore"), `Bring back ${formatCount(archivedRows.length, "earlier row")}`);
  const coverage = firstResultRow?.results.find((result) => result.interval)?.interval.coverage;
  const legend = coverage ? `Under each number is its ${formatPercent(coverage)} interval. ` : "";
  setText(getElement("table-hint"), `${legend}Choose a heading to sort, or a row to see more.`);
  table.renderRows(rows, selectedRow);
  renderDetails(selectedRow);
}

function renderToolbar() {
  const { rows, isBusy } = queue;
  const finishedCount = rows.filter(isFinished).length;
  const unfamiliarCount = rows.filter(isUnfamiliar).length;
  const failedCount = rows.filter((row) => row.problem).length;
  const total = formatCount(rows.length, "row");
  const parts = [];
  if (!isBusy && finishedCount < rows.length) parts.push("Stopped");
  if (finishedCount < rows.length) parts.push(`${formatInteger(finishedCount)} of ${total} done`);
  else parts.push(total);
  if (unfamiliarCount) parts.push(`${formatInteger(unfamiliarCount)} unfamiliar`);
  if (failedCount) parts.push(`${formatInteger(failedCount)} failed`);
  setText(getElement("status"), parts.join(" · "));
  getElement("status").ariaBusy = isBusy;

  const progress = getElement("progress");
  Object.assign(progress, { max: rows.length || 1, value: finishedCount });
  if (!finishedCount) progress.removeAttribute("value");
  getElement("download").disabled = rows.every(isPending);
  if (!isBusy && document.activeElement === getElement("stop")) getElement("download").focus();
  // These keep their space when invisible, so that no button moves under the pointer.
  for (const element of [progress, getElement("stop")]) {
    element.classList.toggle("invisible", !isBusy);
  }
}

function renderStoppedNotice() {
  const names = [...new Set(queue.rows.filter((row) => row.isStopped).map((row) => row.file))];
  const omittedCount = names.splice(MAX_LISTED_FILES).length;
  if (omittedCount) names.push(formatCount(omittedCount, "other file"));
  getElement("stopped").hidden = !names.length;
  setText(getElement("stopped-files"), formatList(names));
}

function renderHeader({ outputs, elements, max_atoms, max_bytes, allow_missing_atoms }) {
  const properties =
    outputs.length > MAX_LISTED_OUTPUTS
      ? `${outputs.length} properties`
      : formatList(outputs.map(({ label }) => label));
  document.title = `Predict ${properties}`;
  setText(getElement("title"), document.title);
  const elementList =
    elements.length > MAX_LISTED_ELEMENTS
      ? formatCount(elements.length, "element")
      : elements.join(", ");
  setText(getElement("subtitle"), elementList ? `Trained on structures of ${elementList}.` : "");
  setText(
    getElement("file-hint"),
    "Choose or drop CIF, POSCAR, XYZ, zip or other files, each of one structure or many. " +
      `Up to ${formatCount(max_atoms, "atom")} a structure and ${max_bytes / 1e6}\u00a0MB a file.`,
  );
  getElement("missing-atoms-option").hidden = allow_missing_atoms;
}

function handleServerChange(previousInfo) {
  renderHeader(serverInfo);
  if (previousInfo?.fingerprint === serverInfo.fingerprint) return;

  // Under the new headers, the old rows would be mistaken for the new models' predictions.
  queue.stopProcessing();
  const obsoleteRows = archivedRows.concat(queue.rows);
  if (obsoleteRows.length) {
    disambiguateRows(obsoleteRows);
    getElement("models-changed").hidden = false;
    getElement("download-obsolete").onclick = () => downloadCsv(obsoleteRows, previousInfo);
  }
  [queue.rows, archivedRows, selectedRow] = [[], [], null];
  renderInputFields(serverInfo.inputs);
  const options = serverInfo.outputs.map((output) => new Option(formatTitle(output)));
  getElement("output-select").replaceChildren(...options);
  getElement("form").hidden = false;
  clearFormError();
  table.setColumns(serverInfo);
  renderPage();
}

// Hide earlier results, which would be mistaken for those of the form's new values.
function archiveResults() {
  clearFormError();
  [selectedRow, shouldSelectFirstResult, isFormSubmitted] = [null, false, false];
  if (!queue.isBusy) [archivedRows, queue.rows] = [archivedRows.concat(queue.rows), []];
  renderPage();
}

async function submitForm(event) {
  event.preventDefault();
  const files = [...getElement("file").files];
  await checkServer();
  if (isFormSubmitted && queue.isBusy) return;
  archiveResults();
  try {
    if (!files.length) throw new Error("Choose one or more structure files.");
    const inputs = readInputValues();
    [shouldSelectFirstResult, isFormSubmitted] = [!queue.isBusy, true];
    queue.addFiles(files, inputs, getElement("allow-missing-atoms").checked);
  } catch (error) {
    setText(getElement("form-error"), error.message);
  }
}

function downloadCsv(rows, { outputs }) {
  const href = URL.createObjectURL(new Blob([formatCsv(rows, outputs)], { type: "text/csv" }));
  Object.assign(createElement("a"), { href, download: "predictions.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
  for (const row of rows.filter(isFinished)) downloadedRows.add(row);
}

getElement("form").oninput = archiveResults;
getElement("form").onsubmit = submitForm;
getElement("submit").onclick = (event) => {
  if (event.detail > 1) event.preventDefault(); // the second click of a double click
};
getElement("stop").onclick = () => {
  queue.stopProcessing();
  renderPage();
};
getElement("resume").onclick = () => {
  queue.resumeProcessing();
  getElement("stop").focus();
};
getElement("download").onclick = () => downloadCsv(table.sortedRows, serverInfo);
getElement("restore").onclick = () => {
  [queue.rows, archivedRows] = [archivedRows.concat(queue.rows), []];
  renderPage();
  getElement("download").focus();
};
// By default, the browser would navigate to a dropped file.
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  if (!serverInfo || !event.dataTransfer.files.length) return;
  getElement("file").files = event.dataTransfer.files;
  archiveResults();
};
window.onbeforeunload = (event) => {
  const rows = archivedRows.concat(queue.rows);
  const unsavedRows = rows.filter((row) => row.results && !downloadedRows.has(row));
  if (unsavedRows.length >= MIN_UNSAVED_ROWS_TO_CONFIRM) event.preventDefault();
};

setText(getElement("subtitle"), "");
pollServer(handleServerChange);
