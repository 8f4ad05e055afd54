// The charts of the selected row: the explanation of a prediction, and the density of states.
import { createElement } from "./dom.js";
import {
  appendUnit,
  capitalize,
  chooseDecimals,
  formatFixed,
  formatSigned,
  formatSignificant,
} from "./format.js";

const MAX_BARS = 8;
const MIN_MAGNETIC_MOMENT = 0.05; // μB

export function renderExplanation({ quantity, unit, typical, prediction, groups }) {
  const bars = groups.toSorted((a, b) => Math.abs(b.value) - Math.abs(a.value));
  if (bars.length > MAX_BARS) {
    const merged = bars.splice(MAX_BARS - 1);
    bars.push({
      name: `${merged.length} other groups`,
      description: merged.map(({ name }) => capitalize(name)).join("; "),
      value: merged.reduce((sum, { value }) => sum + value, 0),
    });
  }
  const values = bars.map(({ value }) => value);
  const minValue = Math.min(0, ...values);
  const span = Math.max(0, ...values) - minValue || 1;
  const decimals = chooseDecimals(span / 3);
  const items = bars.map(({ code = "", name, description, value }) => {
    const bar = createElement("div", value > 0 ? "bar positive" : "bar negative");
    bar.style.marginLeft = `${(100 * (Math.min(0, value) - minValue)) / span}%`;
    bar.style.width = `${(100 * Math.abs(value)) / span}%`;
    return createElement(
      "li",
      "contribution",
      createElement("span", "group-name", capitalize(name), " ", createElement("small", "", code)),
      createElement("div", "bar-track", bar),
      createElement("span", "number", appendUnit(formatSigned(value, decimals), unit)),
      createElement("small", "group-description", description),
    );
  });
  const formatValue = (value) => appendUnit(formatFixed(value, decimals), unit);
  const caption =
    `How each group of descriptors moves the ${quantity} from ${formatValue(typical)}, ` +
    `that of a typical training row, to ${formatValue(prediction)}.`;
  return [createElement("p", "hint", caption), createElement("ul", "contributions", ...items)];
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createLabel = (text, x, y, anchor = "middle") =>
  createSvgElement("text", { x, y, "text-anchor": anchor }, text);

// In a magnetic structure, spin down is drawn below the axis. Otherwise the spins are summed.
export function renderDensityOfStates({ energies, density_of_states, moments }, width) {
  const [spinUp, spinDown] = density_of_states;
  const isMagnetic = moments.some((moment) => Math.abs(moment) > MIN_MAGNETIC_MOMENT);
  const curves = isMagnetic
    ? [spinUp, spinDown.map((density) => -density)]
    : [spinUp.map((density, index) => density + spinDown[index])];
  const peak = Math.max(0.1, ...curves.flat().map(Math.abs));
  const maxDensity = (isMagnetic ? 1.3 : 1.05) * peak; // with a margin for the spin labels
  const minDensity = isMagnetic ? -maxDensity : 0;
  const [minEnergy, maxEnergy] = [energies[0], energies.at(-1)];
  const [left, right, top, bottom] = [40, width - 12, 8, 150];
  const scaleX = (energy) =>
    left + ((right - left) * (energy - minEnergy)) / (maxEnergy - minEnergy);
  const scaleY = (density) =>
    bottom - ((bottom - top) * (density - minDensity)) / (maxDensity - minDensity);

  const createArea = (curve, className, endEnergy) => {
    const outline = energies
      .filter((energy) => energy <= endEnergy)
      .map((energy, index) => `${scaleX(energy)},${scaleY(curve[index])}`);
    const points = [`${left},${scaleY(0)}`, ...outline, `${scaleX(endEnergy)},${scaleY(0)}`];
    return createSvgElement("polygon", { class: className, points: points.join(" ") });
  };
  const createGridLine = (density) => {
    const y = scaleY(density);
    return [
      createSvgElement("line", { class: "grid-line", x1: left, x2: right, y1: y, y2: y }),
      createLabel(formatSignificant(Math.abs(density), 1), left - 6, y + 4, "end"),
    ];
  };

  const magnitude = 10 ** Math.floor(Math.log10(peak));
  const tick = Math.floor(peak / magnitude) * magnitude;
  const fermiX = scaleX(0);
  const description = "The density of states, from the Fermi level. The empty states are faint.";
  const chart = createSvgElement(
    "svg",
    { viewBox: `0 0 ${width} ${bottom + 42}`, role: "img", "aria-label": description },
    ...(isMagnetic ? [0, tick, -tick] : [0, tick]).flatMap(createGridLine),
    ...curves.map((curve) => createArea(curve, "unoccupied", maxEnergy)),
    ...curves.map((curve) => createArea(curve, "occupied", 0)),
    createSvgElement("line", { class: "fermi-level", x1: fermiX, x2: fermiX, y1: top, y2: bottom }),
    ...[minEnergy, minEnergy / 2, 0, maxEnergy / 2, maxEnergy].map((energy) =>
      createLabel(formatSignificant(energy, 3), scaleX(energy), bottom + 16),
    ),
    createLabel("Energy from the Fermi level (eV)", fermiX, bottom + 34),
  );
  if (isMagnetic) {
    chart.append(
      createLabel("spin up", right, top + 10, "end"),
      createLabel("spin down", right, bottom - 2, "end"),
    );
  }
  const caption =
    "States per eV and atom; the empty ones are faint. Like the charges and moments, " +
    "they are a one-shot estimate, not converged DFT.";
  return [chart, createElement("p", "hint", caption)];
}
