// Joins the page's parts: what happens on an edit, and on each button.

import { clearAnswers, markAnswers, showAnswers } from "./answers.js";
import { ANSWER_URL, fetchAnswers, fetchHealth } from "./client.js";
import { byId } from "./dom.js";
import { QuestionsEditor } from "./editor.js";
import { clearMistakes, showMistakes } from "./mistakes.js";
import { Pictures } from "./pictures.js";
import { isWaiting, withProgress } from "./progress.js";
import { readState, requestBody, sameRequest } from "./request.js";
import { copySnippet, downloadQuestions, hideSnippet } from "./sharing.js";
import { curlSnippet, pythonSnippet } from "./snippets.js";
import { emptyWork, exampleWork } from "./starts.js";
import { loadText, saveText } from "./storage.js";

const state = byId("state");
const editor = new QuestionsEditor(edited);
const pictures = new Pictures(edited);
const introduced = fetchHealth().then(introduceServer);
let answeredRequest = null;

function introduceServer(health) {
  if (!health) return;
  byId("model").textContent = `${health.model} on ${health.device}`;
  byId("toy").hidden = health.model !== "demo";
  byId("keyed").hidden = !health.needs_key;
}

const currentRequest = () => ({
  state: state.value, questions: editor.questions, images: pictures.urls,
});
const isCurrent = request => sameRequest(request, currentRequest());

function restore(work) {
  state.value = work.state;
  editor.restore(work.editor);
  refresh();
}

function refresh() {
  byId("state-note").textContent = readState(state.value).note;
  markAnswers({ old: answeredRequest !== null && !isCurrent(answeredRequest) });
}

function edited() {
  saveText({ state: state.value, editor: editor.saved });
  hideSnippet();
  if (!isWaiting()) byId("status").textContent = "";
  refresh();
}

function clearFailures() {
  clearMistakes(document);
  byId("failure").textContent = "";
}

function startOver(work) {
  if (!confirm("Discard the text, pictures and questions on this page?")) return;
  byId("cancel").click();
  answeredRequest = null;
  clearAnswers();
  clearFailures();
  restore(work);
  pictures.clear();
  edited();
}

/** The request as it stands, or null after showing its mistakes. */
async function checkedRequest() {
  await pictures.ready;
  clearFailures();
  const mistakes = editor.mistakes();
  showMistakes(mistakes);
  return mistakes.length ? null : currentRequest();
}

async function ask() {
  const request = await checkedRequest();
  if (!request || isWaiting()) return;
  try {
    const key = byId("key").value.trim();
    const reply = await withProgress(signal => fetchAnswers(requestBody(request), key, signal));
    if (reply) showReply(request, reply);
    else byId("status").textContent = "Cancelled.";
  } catch (failure) {
    showFailure(request, failure);
  }
}

function showReply(request, reply) {
  showAnswers(request.questions, reply);
  answeredRequest = request;
  refresh();
  const current = isCurrent(request);
  byId("status").textContent = current ? "The answers are ready." : "Edited since asking.";
  // Someone who has gone on editing should not be carried away from their field.
  if (current) byId("results").scrollIntoView({ block: "nearest" });
}

function showFailure(request, { message, path: [part, ...rest] = [] }) {
  if (part === "key") byId("keyed").hidden = false;
  const places = {
    key: () => ({ field: byId("key"), message }),
    state: () => ({ field: state, message }),
    images: () => ({ field: pictures.field(rest[0]), message }),
    questions: () => editor.place(rest, message),
  };
  // After an edit, the path may lead to another question or picture than the one at fault.
  if (places[part] && isCurrent(request)) showMistakes([places[part]()]);
  else byId("failure").textContent = message;
}

async function copyAs(snippet) {
  await introduced;
  const request = await checkedRequest();
  const keyed = !byId("keyed").hidden;
  if (request) await copySnippet(snippet(ANSWER_URL, requestBody(request), keyed), keyed);
}

async function exportQuestions() {
  const request = await checkedRequest();
  if (request) downloadQuestions(request.questions);
}

state.oninput = edited;
byId("request").oninput = event => clearMistakes(event.target);
byId("request").onsubmit = event => {
  event.preventDefault();
  ask();
};
document.onkeydown = event => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("ask").click();
};
byId("start-empty").onclick = () => startOver(emptyWork());
byId("start-example").onclick = () => startOver(exampleWork());
byId("export").onclick = exportQuestions;
byId("copy-curl").onclick = () => copyAs(curlSnippet);
byId("copy-python").onclick = () => copyAs(pythonSnippet);

try {
  restore(loadText() ?? exampleWork());
} catch {
  restore(exampleWork()); // what was stored has another shape
}
