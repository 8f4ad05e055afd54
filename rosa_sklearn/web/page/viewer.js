// A ball-and-stick viewer that rotates with the pointer or the arrow keys.
import {
  addVectors,
  buildSpheres,
  computeCentroid,
  computeDistance,
  findBonds,
  listCellEdges,
} from "./geometry.js";

const SPHERE_SCALE = 0.42; // times the covalent radius
const BOND_WIDTH = 0.14; // Å
const EDGE_COLOUR = [150, 160, 180];
const KEY_ROTATION = 0.15; // radians
const KEY_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

const shadeColour = (colour, brightness) => `rgb(${colour.map((value) => value * brightness)})`;

// Return the segment from the surface of `sphere` to the midpoint of its bond to `partner`.
function computeHalfBond(sphere, partner) {
  const bondVector = addVectors(partner.position, sphere.position, -1);
  const startFraction = (SPHERE_SCALE * sphere.radius) / Math.hypot(...bondVector);
  return [startFraction, 0.5].map((fraction) => addVectors(sphere.position, bondVector, fraction));
}

// The outline of a sheet or wire is translated so that it passes through the atoms.
function buildOutline(lattice, atomCentroid) {
  const edges = listCellEdges(lattice);
  if (lattice.length === 3) return edges;
  const shift = addVectors(atomCentroid, computeCentroid(edges.flat()), -1);
  return edges.map((edge) => edge.map((end) => addVectors(end, shift)));
}

// Return a function that repaints the canvas. Its argument maps an atom to a colour, in which case
// the atoms are labelled with their elements, or is null for the elements' colours.
export function createViewer(canvas, structure) {
  const spheres = buildSpheres(structure);
  const atomCentroid = computeCentroid(spheres.map((sphere) => sphere.position));
  const edges = buildOutline(structure.lattice, atomCentroid);
  const centre = edges.length ? computeCentroid(edges.flat()) : atomCentroid;
  const boundingRadius = Math.max(
    2,
    ...spheres.map(
      ({ position, radius }) => computeDistance(position, centre) + SPHERE_SCALE * radius,
    ),
    ...edges.flat().map((corner) => computeDistance(corner, centre)),
  );
  const scale = (0.48 * canvas.height) / boundingRadius;
  const segments = [
    ...findBonds(spheres, structure.lattice).map(([sphere, partner]) => ({
      sphere,
      ends: computeHalfBond(sphere, partner),
      lineWidth: BOND_WIDTH * scale,
    })),
    ...edges.map((ends) => ({ ends, lineWidth: 2 })),
  ];
  const context = canvas.getContext("2d");
  Object.assign(context, { lineCap: "round", textAlign: "center", textBaseline: "middle" });
  let [yaw, pitch] = [0.35, 0.3];
  let colourMap = null;
  const getColour = (sphere) => colourMap?.(sphere) ?? structure.elements[sphere.element].colour;

  function projectPoint(point) {
    const [x, y, z] = addVectors(point, centre, -1);
    const rotatedX = x * Math.cos(yaw) - y * Math.sin(yaw);
    const rotatedY = x * Math.sin(yaw) + y * Math.cos(yaw);
    return {
      x: canvas.width / 2 + scale * rotatedX,
      y: canvas.height / 2 - scale * (z * Math.cos(pitch) + rotatedY * Math.sin(pitch)),
      depth: rotatedY * Math.cos(pitch) - z * Math.sin(pitch),
    };
  }

  function projectSphere(sphere) {
    const { x, y, depth } = projectPoint(sphere.position);
    const [radius, colour] = [scale * SPHERE_SCALE * sphere.radius, getColour(sphere)];
    const paint = () => {
      const gradient = context.createRadialGradient(
        x - radius / 3,
        y - radius / 3,
        0,
        x,
        y,
        radius,
      );
      gradient.addColorStop(0, "#fff");
      gradient.addColorStop(0.45, shadeColour(colour, 1));
      gradient.addColorStop(1, shadeColour(colour, 0.55));
      context.fillStyle = gradient;
      context.moveTo(x, y);
      context.arc(x, y, radius, ...sphere.sector.map((turns) => 2 * Math.PI * (turns - 0.25)));
      context.fill();
      if (colourMap && radius > 14 && sphere.occupancy > 0.5) {
        context.font = `${Math.min(36, radius)}px sans-serif`;
        context.fillStyle = "#111";
        context.fillText(sphere.element, x, y);
      }
    };
    return { depth, paint };
  }

  function projectSegment({ ends, sphere, lineWidth }) {
    const strokeStyle = shadeColour(sphere ? getColour(sphere) : EDGE_COLOUR, 0.8);
    const [start, end] = ends.map(projectPoint);
    const paint = () => {
      Object.assign(context, { strokeStyle, lineWidth });
      context.moveTo(start.x, start.y);
      context.lineTo(end.x, end.y);
      context.stroke();
    };
    return { depth: (start.depth + end.depth) / 2, paint };
  }

  function paintScene() {
    context.clearRect(0, 0, canvas.width, canvas.height);
    const shapes = [...spheres.map(projectSphere), ...segments.map(projectSegment)];
    for (const { paint } of shapes.sort((a, b) => b.depth - a.depth)) {
      context.beginPath();
      paint();
    }
  }

  function rotateScene(yawChange, pitchChange) {
    yaw += yawChange;
    pitch += pitchChange;
    paintScene();
  }

  canvas.onpointermove = (event) => {
    if (event.buttons) rotateScene(event.movementX / 100, event.movementY / 100);
  };
  canvas.onkeydown = (event) => {
    if (!(event.key in KEY_DIRECTIONS)) return;
    event.preventDefault();
    rotateScene(...KEY_DIRECTIONS[event.key].map((sign) => KEY_ROTATION * sign));
  };
  return (nextColourMap) => {
    colourMap = nextColourMap;
    paintScene();
  };
}
