// A request, { state, questions, images }, and the body that it is sent as.

import { JsonObject, parseJson, printJson } from "./json.js";

/** The value that a typed state stands for, and a note if that could be a surprise. */
export function readState(text) {
  if (!/^\s*[{[]/.test(text)) return { value: text.trim() ? text : null, note: "" };
  try {
    return { value: parseJson(text), note: "This is read as JSON." };
  } catch (error) {
    const seemsJson = /^[\s[]*[{"]/.test(text);
    const note = seemsJson ? `This is read as plain text. To be JSON: ${error.message}` : "";
    return { value: text, note };
  }
}

export function requestBody({ state, questions, images }) {
  const pairs = [["state", readState(state).value], ["questions", questions]];
  return printJson(new JsonObject(images.length ? [...pairs, ["images", images]] : pairs));
}

export function sameRequest(first, second) {
  return first.state === second.state
    && printJson(first.questions) === printJson(second.questions)
    && first.images.length === second.images.length
    && first.images.every((image, index) => image === second.images[index]);
}
