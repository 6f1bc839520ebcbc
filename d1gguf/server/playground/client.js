// Talking to the server, and its failures in plain words.

export const ANSWER_URL = new URL("v1/systemone", location.origin + location.pathname).href;

/** `path` leads to the field at fault, as in ["questions", "team", "criteria"] or ["key"]. */
export class Failure extends Error {
  constructor(message, path = []) {
    super(message);
    this.path = path;
  }
}

const LEADS = {
  400: "This is too long for the model",
  403: "The server refuses this page",
  413: "This is too large to send. Use fewer or smaller pictures, or less text",
  429: "The server is busy. Ask again in a moment",
  503: "The server cannot answer just now",
};

const REWORDINGS = [
  [/^\w+ should have at least (\d+) items?.*/, "list at least $1"],
  [/^\w+ should have at most (\d+) items?.*/, "list at most $1"],
  [/^Input should be a valid (dictionary|mapping).*/, "list the options, in [ ] or { }"],
  [/^Input should be/, "this should be"],
  [/^is required$/, "this is missing"],
];

/** The server's { model, device, needs_key }, or null if it does not say. */
export function fetchHealth() {
  return fetch("health").then(response => (response.ok ? response.json() : null)).catch(() => null);
}

export async function fetchAnswers(body, key, signal) {
  if (!/^[!-~]*$/.test(key)) {
    throw new Failure("This key is wrong: a key has no spaces or accented letters.", ["key"]);
  }
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(ANSWER_URL, { method: "POST", headers, body, signal }).catch(() => {
    throw new Failure(
      `The server at ${location.host} cannot be reached. `
      + "Check that it is still running and that you are connected, then ask again.",
    );
  });
  const reply = await response.json().catch(() => null);
  if (response.ok && reply?.answers) return reply;
  throw failure(response.status, reply?.detail);
}

function failure(status, detail) {
  if (Array.isArray(detail)) return invalid(detail[0]);
  if (!detail?.message) {
    return new Failure(
      `The reply (status ${status}) did not come from d1gguf. If a proxy stands before the server, `
      + "the server may have stopped or taken too long.",
    );
  }
  if (status === 401) {
    const wrong = detail.message.includes("wrong");
    return new Failure(wrong ? "This key is wrong." : "Enter this server’s API key.", ["key"]);
  }
  return new Failure(`${LEADS[status] ?? "The server failed"} (${detail.message}).`);
}

function invalid({ loc: [, ...path], msg }) {
  const reason = REWORDINGS.reduce((text, rewording) => text.replace(...rewording), msg);
  const field = path[0] === "questions" ? path[2] : undefined;
  const sentence = field ? `“${field}”: ${reason}` : reason.replace(/^./, c => c.toUpperCase());
  return new Failure(/[.?]$/.test(sentence) ? sentence : `${sentence}.`, path);
}
