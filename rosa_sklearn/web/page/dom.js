// DOM helpers. Text from a model or a file is never parsed as markup.
export const getElement = (id) => document.getElementById(id);

export function createElement(tag, className = "", ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

// A screen reader announces a live region on every assignment, so unchanged text is skipped.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Return the nodes of a formula, with its amounts as subscripts.
export const renderFormula = (formula) =>
  formula
    .split(/([\d.]+(?:e-\d+)?)/)
    .map((part, index) => (index % 2 ? createElement("sub", "", part) : part));

// Return the status of a pending request. The style sheet shows one of the two nodes.
export const renderPendingStatus = () => [
  createElement("span", "when-online", "Calculating…"),
  createElement("span", "when-offline", "Waiting for the server…"),
];
