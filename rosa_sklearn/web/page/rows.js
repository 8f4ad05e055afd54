// A row represents a file until that is read, and then one structure.
export const isFinished = (row) => Boolean(row.results || row.problem);
export const isPending = (row) => !isFinished(row) && !row.isStopped;
export const isUnfamiliar = (row) =>
  Boolean(row.results?.some((result) => result.familiar === false));

// A pipeline without training rows can find a structure unfamiliar, but never familiar.
export function getVerdict(row) {
  if (isUnfamiliar(row)) return "Unfamiliar";
  return row.results.some(({ nearest }) => nearest === null) ? "Not judged" : "Familiar";
}

// Set each row's `displayId`, which numbers rows of equal id, file and inputs, and
// `needsFileName`, which is true if the same id occurs in another file.
export function disambiguateRows(rows) {
  for (const sameIdRows of Map.groupBy(rows, (row) => row.id).values()) {
    const needsFileName = sameIdRows.some((row) => row.file !== sameIdRows[0].file);
    const counts = new Map();
    for (const row of sameIdRows) {
      const key = `${row.file}\n${Object.values(row.inputs)}`;
      const count = (counts.get(key) ?? 0) + 1;
      counts.set(key, count);
      row.displayId = count > 1 ? `${row.id} (${count})` : row.id;
      row.needsFileName = needsFileName;
    }
  }
}
