// The answers: for each question, a verdict and a bar for each option.

import { byId, element } from "./dom.js";
import { optionPairs } from "./drafts.js";
import { printJson } from "./json.js";

const INVITATION = byId("cost").textContent;

export function showAnswers(questions, reply) {
  const blocks = questions.pairs.map(([id, question]) => block(id, question, reply.answers));
  byId("answers").replaceChildren(...blocks);
  byId("cost").textContent = `${Math.round(reply.x_milliseconds)} ms, `
    + `${reply.usage.input_tokens} tokens, ${reply.x_reused_tokens} reused from the cache`;
}

export function clearAnswers() {
  byId("answers").replaceChildren();
  byId("cost").textContent = INVITATION;
}

export function markAnswers({ old }) {
  byId("old").hidden = !old;
  byId("answers").classList.toggle("old", old);
}

function block(id, question, answers) {
  const options = optionsOf(id, question, answers);
  const verdict = options.filter(({ chosen }) => chosen).map(({ label }) => label).join(", ");
  return element(
    "article",
    { className: "answer" },
    element("h3", {}, asText(question.field("instructions") || id)),
    element("p", { className: "verdict" }, verdict || "None of these"),
    element("ul", {}, ...options.map(optionRow)),
  );
}

// The order comes from the question, since parsing the reply has reordered labels such as "2", "1".
function optionsOf(id, question, answers) {
  const labels = optionPairs(question.field("criteria")).map(([label]) => asText(label));
  const answer = answers[id];
  switch (question.field("type").trim().toLowerCase()) {
    case "noul":
      return oneOf(["Yes", "No"], [answer.noul, 1 - answer.noul]);
    case "choice":
      return oneOf(labels, labels.map(label => answer.probabilities[label]));
    case "score":
      return oneOf(labels, labels.map((_, level) => answer.probabilities[level]));
    default:
      return anyOf(labels, labels.map(label => answers[`${id}.${label}`].noul));
  }
}

function oneOf(labels, shares) {
  const likeliest = shares.indexOf(Math.max(...shares));
  return labels.map((label, at) => ({ label, share: shares[at], chosen: at === likeliest }));
}

function anyOf(labels, shares) {
  return labels.map((label, at) => ({ label, share: shares[at], chosen: shares[at] >= 0.5 }));
}

function optionRow({ label, share, chosen }) {
  const bar = element("div", { className: "bar" });
  bar.style.width = `${100 * share}%`;
  return element(
    "li",
    { className: chosen ? "chosen" : "" },
    element("span", { className: "label" }, label),
    element("div", { className: "track" }, bar),
    element("span", { className: "share" }, `${(100 * share).toFixed(1)}%`),
  );
}

const asText = value => (typeof value === "string" ? value : printJson(value));
