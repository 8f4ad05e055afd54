// Formatting and parsing of numbers, property names and results.
const AMBIGUOUS_NUMBER = /^[-+]?[1-9]\d{0,2},\d{3}$/; // a decimal or a thousands separator
const VALID_NUMBER = /^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i;

export const formatInteger = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatList = (items) => new Intl.ListFormat("en-GB").format(items);
export const formatPercent = (fraction) => `${Number((100 * fraction).toFixed(1))}%`;
export const formatNumber = (value) => `${value}`.replace(/^-/, "−");
export const formatSignificant = (value, digits) => formatNumber(Number(value.toPrecision(digits)));
export const formatFixed = (value, decimals) =>
  formatNumber(Number(value.toFixed(decimals)).toFixed(decimals));
export const formatSigned = (value, decimals) =>
  (Number(value.toFixed(decimals)) > 0 ? "+" : "") + formatFixed(value, decimals);
export const appendUnit = (text, unit) => (unit ? `${text} ${unit}` : text);

// A symbol, such as pH or x, keeps its case.
export const capitalize = (text) =>
  /^([a-z]{3,}|is)\b/.test(text) ? text[0].toUpperCase() + text.slice(1) : text;

export const formatTitle = ({ label, unit }) => capitalize(unit ? `${label} (${unit})` : label);

// Return the number of decimals that shows two significant digits of `magnitude`.
export const chooseDecimals = (magnitude) =>
  Math.min(12, Math.max(0, 1 - Math.floor(Math.log10(magnitude))));

// Parse a number with a decimal point or comma. `name` identifies the field in error messages.
export function parseNumber(name, rawText) {
  const text = rawText.trim().replace("−", "-");
  const number = Number(text.replace(",", "."));
  if (!text) throw new Error(`Give a value for ${name}.`);
  if (AMBIGUOUS_NUMBER.test(text)) {
    const alternatives = `${text.replace(",", "")} or ${number}`;
    throw new Error(`In ${name}, “${text}” could mean ${alternatives}. Type one of these.`);
  }
  if (!VALID_NUMBER.test(text) || !Number.isFinite(number)) {
    throw new Error(`${name} must be a number such as 30.5, not “${text}”.`);
  }
  return number;
}

// Booleans are spelled as in Python, which names the classes' probabilities.
export function formatClass(label) {
  if (typeof label === "boolean") return label ? "True" : "False";
  return `${label}`;
}

// Return a result's value, and its interval or probability. A null bound is unlimited.
export function formatResult({ prediction, interval, probabilities }) {
  if (probabilities) {
    const probability = Math.max(...Object.values(probabilities));
    return { value: formatClass(prediction), uncertainty: formatPercent(probability) };
  }
  if (typeof prediction !== "number") return { value: formatClass(prediction), uncertainty: "" };
  if (!interval) return { value: formatSignificant(prediction, 6), uncertainty: "" };
  // The interval's width determines how many digits are significant.
  const { low, high } = interval;
  const width = low === null || high === null ? 0 : high - low;
  const formatValue = (value) =>
    width ? formatFixed(value, chooseDecimals(width)) : formatSignificant(value, 3);
  let uncertainty = "any value";
  if (low !== null && high !== null) uncertainty = `${formatValue(low)} to ${formatValue(high)}`;
  else if (low !== null) uncertainty = `${formatValue(low)} or more`;
  else if (high !== null) uncertainty = `${formatValue(high)} or less`;
  return { value: formatValue(prediction), uncertainty };
}
