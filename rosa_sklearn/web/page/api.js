// The HTTP client. Requests are retried while the server is stopped or busy.
import { getElement, setText } from "./dom.js";
import { formatList } from "./format.js";

const POLL_INTERVAL_MS = 2000;
const POLL_TIMEOUT_MS = 10_000;
const RETRY_DELAY_MS = 1000;
const MAX_CONNECTION_FAILURES = 3;
const RETRYABLE_STATUSES = [409, 503];

export let serverInfo = null; // the response of api/model
let onServerChange;

export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

// Call `listener` with the previous `serverInfo` whenever it changes.
export async function pollServer(listener) {
  onServerChange = listener;
  for (;;) {
    if (!serverInfo || !document.hidden) await checkServer();
    await sleep(POLL_INTERVAL_MS);
  }
}

// Update `serverInfo`, and return whether the server responds.
export async function checkServer() {
  const latestInfo = await fetch("api/model", { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setText(getElement("offline"), latestInfo ? "" : formatOfflineNotice());
  if (latestInfo && JSON.stringify(latestInfo) !== JSON.stringify(serverInfo)) {
    const previousInfo = serverInfo;
    serverInfo = latestInfo;
    onServerChange(previousInfo);
  }
  return Boolean(latestInfo);
}

// A server with other models would invalidate the queue, so the notice names the current ones.
function formatOfflineNotice() {
  const modelNames = new Set(serverInfo?.outputs.map(({ model }) => model));
  const models = modelNames.size ? `, with the same models (${formatList(modelNames)})` : "";
  return (
    "The server does not respond. Keep this tab open, and repeat the “rosa-sklearn serve” " +
    `command that started it${models}. The queue will then continue.`
  );
}

export async function postRequest(path, body, signal) {
  const headers = { "Rosa-Fingerprint": serverInfo.fingerprint };
  const options = { method: "POST", headers, body, signal };
  let failureCount = 0;
  while (failureCount < MAX_CONNECTION_FAILURES) {
    const response = await fetch(`api/page/${path}`, options).catch(() => null);
    const data = await response?.json().catch(() => null);
    signal.throwIfAborted();
    if (data) setText(getElement("offline"), "");
    if (data && response.ok) return data;
    if (data && !RETRYABLE_STATUSES.includes(response.status)) throw new Error(data.detail);
    if ((await checkServer()) && !data) failureCount += 1;
    signal.throwIfAborted();
    await sleep(RETRY_DELAY_MS);
  }
  throw new Error("The connection failed repeatedly. See the server's terminal, then try again.");
}

// Post the structures of `rows`, which must have the same inputs.
export function postRows(path, rows, signal) {
  const body = { structures: rows.map((row) => row.geometry), inputs: rows[0].inputs };
  return postRequest(path, JSON.stringify(body), signal);
}
