// The queue that uploads files and requests predictions for their structures.
import { postRequest, postRows, serverInfo } from "./api.js";
import { isPending } from "./rows.js";

// Small structures are batched, which is faster. A batch is one worker's part of a request.
const MAX_BATCH_ATOMS = 160;
const MAX_BATCH_ROWS = 16;

// Return the fraction of a batch that a structure fills.
const computeLoad = ({ geometry }) =>
  Math.min(1, Math.max(geometry.numbers.length / MAX_BATCH_ATOMS, 1 / MAX_BATCH_ROWS));

export class PredictionQueue {
  rows = [];
  #onChange;
  #abortController = null;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  get isBusy() {
    return Boolean(this.#abortController);
  }

  addFiles(files, inputs, allowMissingAtoms) {
    const newRows = files.map((upload) => ({
      upload,
      file: upload.name,
      id: upload.name,
      inputs,
      allowMissingAtoms,
    }));
    this.rows = this.rows.concat(newRows);
    this.#startProcessing();
  }

  // Unfinished rows stay in the queue, marked as stopped.
  stopProcessing() {
    this.#abortController?.abort();
    this.#abortController = null;
    for (const row of this.rows.filter(isPending)) {
      Object.assign(row, { isStopped: true, isRunning: false });
    }
  }

  resumeProcessing() {
    for (const row of this.rows) row.isStopped = false;
    this.#startProcessing();
  }

  #startProcessing() {
    if (!this.isBusy && this.rows.some(isPending)) this.#processRows();
    this.#onChange();
  }

  async #processRows() {
    const abortController = new AbortController();
    const { signal } = abortController;
    this.#abortController = abortController;
    while (this.#abortController === abortController) {
      const rows = this.#selectNextRows();
      for (const row of rows) row.isRunning = true;
      this.#onChange();
      try {
        await (rows[0].upload ? this.#readFile(rows[0], signal) : this.#assessRows(rows, signal));
      } catch (error) {
        if (signal.aborted) return;
        for (const row of rows) row.problem = error.message;
      }
      if (!this.rows.some(isPending)) this.#abortController = null;
    }
    this.#onChange();
  }

  // Return the next structures to send, or a file to read if they do not fill the batches.
  #selectNextRows() {
    const rows = [];
    let capacity = serverInfo.jobs;
    for (const row of this.rows) {
      if (!isPending(row)) continue;
      if (rows.length && row.inputs !== rows[0].inputs) break;
      if (row.upload) return capacity >= 1 / MAX_BATCH_ROWS ? [row] : rows;
      capacity -= computeLoad(row);
      if (capacity < 0) break;
      rows.push(row);
    }
    return rows;
  }

  // Replace a file's row with the rows of its structures.
  async #readFile(fileRow, signal) {
    const { upload, file, inputs, allowMissingAtoms } = fileRow;
    if (upload.size > serverInfo.max_bytes) {
      throw new Error(
        `${file} is over ${serverInfo.max_bytes / 1e6} MB, this server's limit. Split the file, ` +
          `or restart the server with --max-megabytes ${Math.ceil(upload.size / 1e6)}.`,
      );
    }
    const content = await upload.arrayBuffer().catch(() => {
      throw new Error(
        `${file} is a directory, or has changed since it was chosen. Choose the file again.`,
      );
    });
    const path = `read/${encodeURIComponent(file)}?allow_missing_atoms=${allowMissingAtoms}`;
    const { structures } = await postRequest(path, content, signal);
    const structureRows = structures.map((structure) => ({ file, inputs, ...structure }));
    this.rows = this.rows.flatMap((row) => (row === fileRow ? structureRows : row));
  }

  async #assessRows(rows, signal) {
    const response = await postRows("assess", rows, signal);
    for (const [index, row] of rows.entries()) Object.assign(row, response.rows[index]);
  }
}
