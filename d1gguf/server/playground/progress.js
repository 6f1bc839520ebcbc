// What the bar with the Ask button shows while a request is on its way.

import { byId } from "./dom.js";

/** Runs `work(signal)` with a clock and a Cancel button. Gives its result, or null if cancelled. */
export async function withProgress(work) {
  const controller = new AbortController();
  const started = Date.now();
  const clock = setInterval(() => {
    byId("clock").textContent = `${Math.round((Date.now() - started) / 1000)} s`;
  }, 1000);
  byId("cancel").onclick = () => controller.abort();
  showWaiting(true);
  try {
    return await work(controller.signal);
  } catch (error) {
    if (controller.signal.aborted) return null;
    throw error;
  } finally {
    clearInterval(clock);
    showWaiting(false);
  }
}

export const isWaiting = () => !byId("cancel").hidden;

function showWaiting(waiting) {
  if (document.activeElement === byId("cancel")) byId("ask").focus({ preventScroll: true });
  // A button that is really disabled would lose the keyboard's focus.
  byId("ask").setAttribute("aria-disabled", waiting);
  byId("cancel").hidden = byId("progress").hidden = !waiting;
  byId("status").textContent = waiting ? "Waiting for the model…" : "";
  byId("clock").textContent = "";
}
