// Questions as the form holds them, to and from JSON. A question that the form cannot show in full
// is held as { id, json }, and goes back as it came.

import { JsonObject, parseJson, printJson } from "./json.js";

export const KINDS = {
  noul: { title: "Yes or no" },
  choice: { title: "One of several", item: "option", fewest: 2, most: 1000 },
  multi: { title: "Any that apply", item: "option", fewest: 1, most: 1000 },
  score: { title: "A level on a scale", item: "level", fewest: 2, most: 10 },
};

export const blankOption = () => ({ label: "", description: "" });

export function blankDraft() {
  const options = [blankOption(), blankOption()];
  return { id: "", kind: "noul", wording: "", yes: "", no: "", options };
}

export const idOf = draft => draft.id || (draft.wording ?? "");

export function filledOptions({ kind, options }) {
  return options.filter(({ label, description }) => label || (kind !== "score" && description));
}

export function toQuestions(drafts) {
  return new JsonObject(drafts.map(draft => [idOf(draft), toQuestion(draft)]));
}

export const toDrafts = questions => questions.pairs.map(pair => toDraft(...pair));

/** The [label, description] pairs of criteria that are a list or a map. */
export function optionPairs(criteria) {
  if (criteria instanceof JsonObject) return criteria.pairs;
  return Array.isArray(criteria) ? criteria.map(label => [label, null]) : [];
}

function toQuestion(draft) {
  if (draft.json) return parseJson(draft.json);
  const fields = { type: draft.kind, instructions: draft.wording, criteria: toCriteria(draft) };
  return new JsonObject(Object.entries(fields).filter(([, value]) => value !== undefined));
}

function toCriteria(draft) {
  if (draft.kind === "noul") {
    const sides = [["true", draft.yes], ["false", draft.no]].filter(([, text]) => text);
    return sides.length ? new JsonObject(sides) : undefined;
  }
  const options = filledOptions(draft);
  if (draft.kind === "score") return options.map(({ label }) => label);
  const pairs = options.map(({ label, description }) => [label, description || null]);
  return shortest(new JsonObject(pairs));
}

/** A map that describes none of its labels means the same as a list of them. */
function shortest(value) {
  const bare = value instanceof JsonObject && value.pairs.every(([, item]) => item === null);
  return bare ? value.pairs.map(([label]) => label) : value;
}

function toDraft(id, question) {
  const draft = question instanceof JsonObject && readFields(id, question);
  return draft && losesNothing(draft, question) ? draft : { id, json: printJson(question) };
}

function readFields(id, question) {
  const kind = question.field("type") ?? "choice";
  const wording = question.field("instructions");
  if (!Object.keys(KINDS).includes(kind) || typeof wording !== "string") return null;

  const asText = value => (typeof value === "string" ? value : "");
  const pairs = optionPairs(question.field("criteria")).map(pair => pair.map(asText));
  const draft = { ...blankDraft(), id: id === wording ? "" : id, kind, wording };
  if (kind !== "noul") {
    return { ...draft, options: pairs.map(([label, description]) => ({ label, description })) };
  }
  const sides = new Map(pairs);
  return { ...draft, yes: sides.get("true") ?? "", no: sides.get("false") ?? "" };
}

function losesNothing(draft, question) {
  const written = new Map(toQuestion(draft).pairs);
  return question.pairs.every(
    ([name, value]) => printJson(written.get(name)) === printJson(shortest(value)),
  );
}
