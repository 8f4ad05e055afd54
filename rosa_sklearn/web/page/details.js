// The panels that describe the selected row.
import { postRows, serverInfo, sleep } from "./api.js";
import { renderDensityOfStates, renderExplanation } from "./charts.js";
import { createElement, getElement, renderFormula, renderPendingStatus, setText } from "./dom.js";
import {
  appendUnit,
  formatClass,
  formatCount,
  formatNumber,
  formatPercent,
  formatResult,
  formatSigned,
  formatSignificant,
} from "./format.js";
import { createViewer } from "./viewer.js";

const STRUCTURE_TYPES = ["molecule or particle", "wire", "sheet", "crystal"]; // by dimensionality
const MAX_AUTOMATIC_ATOMS = 60; // a larger cell's electronic structure would delay the queue
const DEBOUNCE_MS = 150; // so that rows which the arrow keys pass send no request
const NEGATIVE_COLOUR = [44, 112, 214];
const NEUTRAL_COLOUR = [240, 240, 240];
const POSITIVE_COLOUR = [220, 72, 52];
const COLOUR_MODE_UNITS = { charges: "e", moments: "μB" };

const densityPanel = getElement("density-panel");
const abortControllers = new Map(); // by panel
let row = null;
let repaintViewer;

const getColourMode = () => getElement("colour-mode").querySelector(":checked").value;
const drawDensity = (data) => renderDensityOfStates(data, densityPanel.clientWidth);

getElement("output-select").onchange = renderPrediction;
getElement("colour-mode").onchange = () => {
  if (!row.electronicStructure && !abortControllers.has(densityPanel)) loadElectronicStructure();
  colourAtoms();
};
// The chart is drawn in pixels, so that its text has the same size at every width.
new ResizeObserver(() => {
  const chart = densityPanel.querySelector("svg");
  if (row?.electronicStructure && chart?.viewBox.baseVal.width !== densityPanel.clientWidth) {
    densityPanel.replaceChildren(...drawDensity(row.electronicStructure));
  }
}).observe(getElement("density-title"));

export function renderDetails(selectedRow) {
  const nextRow = selectedRow?.results ? selectedRow : null;
  if (nextRow === row) return;
  for (const abortController of abortControllers.values()) abortController.abort();
  abortControllers.clear();
  row = nextRow;
  getElement("details").hidden = !row;
  if (!row) return;

  renderSummary();
  repaintViewer = createViewer(getElement("viewer"), row.structure);
  colourAtoms();
  getElement("output-select").hidden = row.results.length === 1;
  renderPrediction();
  const isSmall = row.geometry.numbers.length <= MAX_AUTOMATIC_ATOMS;
  if (row.electronicStructure || isSmall || getColourMode() in COLOUR_MODE_UNITS) {
    loadElectronicStructure();
  } else {
    renderCalculateButton();
  }
}

function renderSummary() {
  const type = STRUCTURE_TYPES[row.structure.lattice.length];
  const suffix = `, a ${type} of ${formatCount(row.atoms, "atom")}`;
  const inputs = serverInfo.inputs.map(
    ({ name, label, unit }) => `, ${label} = ${appendUnit(formatNumber(row.inputs[name]), unit)}`,
  );
  getElement("details-title").replaceChildren(
    ...renderFormula(row.formula),
    createElement("span", "secondary", suffix),
  );
  setText(getElement("source"), `${row.displayId} in ${row.file}${inputs.join("")}`);
  const notices = listWarnings().map((text) => createElement("p", "notice", text));
  getElement("warnings").replaceChildren(...notices);
  getElement("viewer").ariaLabel = `${row.formula}${suffix}. The arrow keys rotate it.`;
}

function listWarnings() {
  const warnings = [];
  if (row.missing_atoms) warnings.push(`The file gives no position for ${row.missing_atoms}.`);
  const outputsByReason = Map.groupBy(serverInfo.outputs, (_, index) => row.results[index].reason);
  for (const [reason, outputs] of outputsByReason) {
    if (!reason) continue;
    const labels = outputs.map(({ label }) => `“${label}”`).join(" or ");
    const subject = outputs.length === row.results.length ? "predictions" : labels;
    warnings.push(`${reason} Do not rely on ${subject} for such a structure.`);
  }
  return warnings;
}

function renderCalculateButton() {
  const button = createElement("button", "button outlined", "Calculate it");
  button.onclick = () => {
    densityPanel.focus(); // the button is about to be removed
    loadElectronicStructure();
  };
  const hint = createElement("p", "hint", "For this many atoms it takes a while.");
  densityPanel.replaceChildren(hint, button);
}

// Fill `panel` with `render(response)`. The response is cached on the row under `cacheKey`.
async function loadPanel(panel, cacheKey, path, render) {
  abortControllers.get(panel)?.abort();
  abortControllers.set(panel, new AbortController());
  const { signal } = abortControllers.get(panel);
  try {
    if (!row[cacheKey]) {
      panel.replaceChildren(createElement("p", "hint pending", ...renderPendingStatus()));
      await sleep(DEBOUNCE_MS);
      signal.throwIfAborted();
      row[cacheKey] = await postRows(path, [row], signal);
    }
    panel.replaceChildren(...render(row[cacheKey]));
  } catch (error) {
    if (!signal.aborted) panel.replaceChildren(createElement("p", "notice", error.message));
  }
}

function renderPrediction() {
  const index = getElement("output-select").selectedIndex;
  const [result, output] = [row.results[index], serverInfo.outputs[index]];
  const { interval, probabilities } = result;
  const { value, uncertainty } = formatResult(result);
  const annotation = interval
    ? `${formatPercent(interval.coverage)} interval: ${uncertainty}`
    : Object.entries(probabilities ?? {})
        .map(([label, probability]) => `${label}: ${formatPercent(probability)}`)
        .join(" · ");
  getElement("prediction-summary").replaceChildren(
    createElement("span", "prediction", appendUnit(value, output.unit)),
    " ",
    createElement("span", "uncertainty", annotation),
  );
  setText(getElement("nearest"), formatNearestRow(result, output));
  const path = `explain/${index}`;
  loadPanel(getElement("explanation-panel"), path, path, renderExplanation);
}

// Older model files store neither the formula nor the label of a training row.
function formatNearestRow({ nearest, nearest_formula, nearest_label, probabilities }, { unit }) {
  if (nearest === null) return "";
  const name = nearest_formula ? `${nearest_formula} (${nearest})` : nearest;
  if (nearest_label === null || nearest_label === undefined) {
    return `The nearest training row is ${name}.`;
  }
  const label = probabilities
    ? formatClass(nearest_label)
    : appendUnit(formatSignificant(nearest_label, 4), unit);
  return `The nearest training row is ${name}, labelled ${label}.`;
}

function loadElectronicStructure() {
  loadPanel(densityPanel, "electronicStructure", "electronic-structure", (data) => {
    colourAtoms();
    return drawDensity(data);
  });
}

function colourAtoms() {
  const { atoms, elements } = row.structure;
  const mode = getColourMode();
  const values = row.electronicStructure?.[mode];
  if (!values) {
    const legend = Object.entries(elements).map(([symbol, { colour }]) =>
      createSwatch(colour, symbol),
    );
    if (mode in COLOUR_MODE_UNITS) legend.push(createElement("span", "hint", `No ${mode} yet.`));
    getElement("legend").replaceChildren(...legend);
    repaintViewer(null);
    return;
  }
  // The scale extends to at least 1, so that noise does not look like a pattern.
  const maxMagnitude = Math.max(1, ...values.map(Math.abs));
  const mapColour = (value) => {
    const endColour = value < 0 ? NEGATIVE_COLOUR : POSITIVE_COLOUR;
    const fraction = Math.abs(value / maxMagnitude);
    return NEUTRAL_COLOUR.map((start, channel) => start + (endColour[channel] - start) * fraction);
  };
  const legend = Object.keys(elements).map((symbol) => {
    const elementAtoms = atoms.filter((atom) => atom.element === symbol);
    const elementValues = elementAtoms.map((atom) => values[atom.index]);
    const [low, high] = [Math.min(...elementValues), Math.max(...elementValues)].map((value) =>
      createSwatch(mapColour(value), formatSigned(value, 2)),
    );
    const range = low.textContent === high.textContent ? [low] : [low, " to ", high];
    return createElement("span", "", `${symbol} `, ...range, ` ${COLOUR_MODE_UNITS[mode]}`);
  });
  getElement("legend").replaceChildren(...legend);
  repaintViewer((atom) => mapColour(values[atom.index]));
}

function createSwatch(colour, text) {
  const swatch = createElement("span", "swatch", text);
  swatch.style.setProperty("--colour", `rgb(${colour})`);
  return swatch;
}
