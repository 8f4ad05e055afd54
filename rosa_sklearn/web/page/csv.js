// CSV export. It runs in the browser, so that results can be saved after the server has stopped.
import { isPending } from "./rows.js";

const BYTE_ORDER_MARK = "\ufeff"; // tells Excel that the encoding is UTF-8
const STOPPED_MESSAGE = "Not calculated: the batch was stopped.";
const OPTIONAL_COLUMNS = ["partial_occupancies", "missing_atoms"]; // written if any row has them

// Return the columns of `rosa-sklearn predict`, with each row's formula and any problem.
export function formatCsv(allRows, outputs) {
  const rows = allRows.filter((row) => !isPending(row));
  const optionalNames = OPTIONAL_COLUMNS.filter((name) => rows.some((row) => row[name]));
  const records = rows.map((row) => buildRecord(row, outputs, optionalNames));
  const names = [...(records.find((record) => !record.get("problem")) ?? records[0]).keys()];
  const lines = [names, ...records.map((record) => names.map((name) => record.get(name)))];
  return BYTE_ORDER_MARK + lines.map((cells) => `${cells.map(formatCell).join(",")}\n`).join("");
}

function buildRecord(row, outputs, optionalNames) {
  const outputNames = outputs.map(({ name }) => name);
  const inputFields = [
    ["id", row.displayId],
    ["file", row.file],
    ["formula", row.formula],
    ...optionalNames.map((name) => [name, row[name]]),
    ...Object.entries(row.inputs),
  ].map(([name, value]) => [outputNames.includes(name) ? `${name}_input` : name, value]);
  const resultFields = (row.results ?? []).flatMap((result, index) =>
    listResultFields(result, outputNames[index]),
  );
  const problem = row.isStopped ? STOPPED_MESSAGE : row.problem;
  return new Map([...inputFields, ...resultFields, ["problem", problem]]);
}

function listResultFields(result, name) {
  const { model, target, prediction, interval, probabilities, ...assessment } = result;
  const fields = [[name, prediction]];
  if (interval) {
    fields.push([`${name}_low`, interval.low ?? -Infinity]);
    fields.push([`${name}_high`, interval.high ?? Infinity]);
  }
  for (const [label, probability] of Object.entries(probabilities ?? {})) {
    fields.push([`${name}_probability_${label}`, probability]);
  }
  for (const [key, value] of Object.entries(assessment)) fields.push([`${name}_${key}`, value]);
  return fields;
}

// A spreadsheet would evaluate text that starts like a formula, so it gets a leading apostrophe.
function formatCell(value) {
  if (typeof value !== "string") return `${value ?? ""}`.replace("Infinity", "inf");
  const prefix = /^(\s*[=+\-@]|[\t\r])/.test(value) ? "'" : "";
  return `"${prefix}${value.replaceAll('"', '""')}"`;
}
