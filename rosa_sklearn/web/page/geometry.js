// Vector arithmetic, and the spheres, bonds and cell edges of a ball-and-stick model.
const BOND_TOLERANCE = 1.15; // times the sum of two covalent radii
const MIN_BOND_LENGTH = 0.5; // Å; closer atoms share a site
const MAX_BRIDGE_RATIO = 0.85; // of a bridging atom's two distances to the pair's distance
const MAX_IMAGE_SHIFT = 4; // cells; bounds the work for a very skewed cell

export const addVectors = (a, b, factor = 1) => a.map((value, axis) => value + factor * b[axis]);
export const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);
export const computeCentroid = (points) =>
  points.reduce((sum, point) => addVectors(sum, point, 1 / points.length), [0, 0, 0]);
const computeDot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

export function listCellEdges(lattice) {
  return lattice.flatMap((vector) => {
    let starts = [[0, 0, 0]];
    for (const other of lattice.filter((candidate) => candidate !== vector)) {
      starts = starts.concat(starts.map((start) => addVectors(start, other)));
    }
    return starts.map((start) => [start, addVectors(start, vector)]);
  });
}

// The elements of a shared site are sectors of one sphere, in proportion to their occupancies.
export function buildSpheres({ atoms, elements }) {
  return [...Map.groupBy(atoms, ({ position }) => `${position}`).values()].flatMap((site) => {
    const radius = Math.max(...site.map(({ element }) => elements[element].radius));
    let sectorEnd = 0;
    return site.map((atom) => {
      const sectorStart = sectorEnd;
      sectorEnd += atom.occupancy;
      return { ...atom, radius, sector: [sectorStart, sectorEnd] };
    });
  });
}

// Return the bonded pairs of spheres, each in both orders. Two cations that share an anion are
// close but not bonded, even if that anion is a periodic image outside the drawn cell.
export function findBonds(spheres, lattice) {
  const images = listPeriodicImages(spheres, lattice);
  return spheres.flatMap((first) => {
    const neighbours = images.filter((image) => areInContact(first, image));
    const isBridged = (second) => {
      const limit = MAX_BRIDGE_RATIO * computeDistance(first.position, second.position);
      return neighbours.some(({ position }) =>
        [first, second].every((end) => computeDistance(end.position, position) < limit),
      );
    };
    return spheres
      .filter((second) => areInContact(first, second) && !isBridged(second))
      .map((second) => [first, second]);
  });
}

function areInContact(first, second) {
  const distance = computeDistance(first.position, second.position);
  return distance > MIN_BOND_LENGTH && distance < BOND_TOLERANCE * (first.radius + second.radius);
}

// Return the spheres and their periodic images, within bonding distance of their bounding box.
function listPeriodicImages(spheres, lattice) {
  const cutoff = 2 * BOND_TOLERANCE * Math.max(...spheres.map(({ radius }) => radius));
  let images = [...new Map(spheres.map((sphere) => [sphere.index, sphere])).values()];
  for (const vector of lattice) {
    const cellCount = Math.ceil(cutoff / computeCellHeight(vector, lattice)) + 1;
    const maxShift = Math.min(MAX_IMAGE_SHIFT, cellCount);
    const shifts = Array.from({ length: 2 * maxShift + 1 }, (_, index) => index - maxShift);
    images = images.flatMap(({ position, radius }) =>
      shifts.map((shift) => ({ position: addVectors(position, vector, shift), radius })),
    );
  }
  const bounds = [0, 1, 2].map((axis) => {
    const coordinates = spheres.map(({ position }) => position[axis]);
    return [Math.min(...coordinates) - cutoff, Math.max(...coordinates) + cutoff];
  });
  return images.filter(({ position }) =>
    bounds.every(([low, high], axis) => low < position[axis] && position[axis] < high),
  );
}

// Return the length of `vector` perpendicular to the other lattice vectors, by Gram–Schmidt.
function computeCellHeight(vector, lattice) {
  const basis = [];
  for (let residual of [...lattice.filter((other) => other !== vector), vector]) {
    for (const axis of basis) {
      residual = addVectors(residual, axis, -computeDot(residual, axis) / computeDot(axis, axis));
    }
    basis.push(residual);
  }
  return Math.hypot(...basis.at(-1));
}
