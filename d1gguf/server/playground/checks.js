// The mistakes in drafts that can be named without asking the server.

import { KINDS, filledOptions, idOf } from "./drafts.js";

/** Each is { message, question, part }: a draft's index, and the name of a field in its card. */
export function mistakesIn(drafts) {
  if (!drafts.length) return [{ message: "Add at least one question." }];
  const ids = drafts.map(idOf);
  return drafts.flatMap((draft, question) => {
    const repeated = ids[question] && ids.indexOf(ids[question]) < question;
    return [...inDraft(draft, repeated)].map(([part, message]) => ({ message, question, part }));
  });
}

function* inDraft(draft, repeated) {
  if (repeated && draft.id) yield ["id", "An earlier question has this name. Choose another."];
  if (draft.json) return;
  if (repeated && !draft.id) {
    yield ["instructions", "This is asked above. Reword it, or give it a name of its own."];
  }
  if (!draft.wording.trim()) yield ["instructions", "Write the question."];
  if (draft.kind !== "noul") yield* inOptions(draft);
}

function* inOptions(draft) {
  const { item, fewest, most } = KINDS[draft.kind];
  const options = filledOptions(draft);
  const seen = new Set();
  for (const option of options) {
    const part = `option ${draft.options.indexOf(option)}`;
    if (!option.label.trim()) yield [part, `Name this ${item}, or remove it.`];
    else if (seen.has(option.label)) yield [part, `“${option.label}” is listed twice.`];
    seen.add(option.label);
  }
  if (options.length < fewest) {
    yield ["criteria", `List at least ${fewest === 1 ? `one ${item}` : `${fewest} ${item}s`}.`];
  }
  if (options.length > most) yield ["criteria", `List at most ${most} ${item}s.`];
}
