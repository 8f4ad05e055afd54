// The form's fields for the models' extra inputs.
import { createElement, getElement, setText } from "./dom.js";
import { formatSignificant, formatTitle, parseNumber } from "./format.js";

let fields = new Map(); // by input name

// A field whose input the previous models also had keeps its value.
export function renderInputFields(inputs) {
  getElement("inputs").replaceChildren();
  fields = new Map(inputs.map((input, index) => [input.name, appendField(input, index)]));
}

// The type is "text": a "number" field silently drops invalid keys, and reads 3o0 as 30.
function appendField(input, index) {
  const [id, value] = [`input-${index}`, fields.get(input.name)?.value ?? ""];
  const field = createElement("input", "field-control");
  Object.assign(field, { id, value, required: true, autocomplete: "off" });
  const label = createElement("label", "field-label", formatTitle(input));
  label.htmlFor = id;
  const range = input.range?.map((bound) => formatSignificant(bound, 6)).join(" to ");
  const hint = createElement("p", "hint", range ? `Trained from ${range}.` : "");
  hint.id = `${id}-hint`;
  field.setAttribute("aria-describedby", hint.id);
  getElement("inputs").append(createElement("div", "field", label, field, hint));
  return field;
}

// Return the values by input name, or focus the first invalid field and throw.
export function readInputValues() {
  return Object.fromEntries([...fields].map(([name, field]) => [name, readField(field)]));
}

function readField(field) {
  try {
    return parseNumber(field.labels[0].textContent, field.value);
  } catch (error) {
    field.ariaInvalid = "true";
    field.focus();
    throw error;
  }
}

export function clearFormError() {
  setText(getElement("form-error"), "");
  for (const field of fields.values()) field.ariaInvalid = null;
}
