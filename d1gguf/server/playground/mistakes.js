// Mistakes, shown beside their fields.

import { element } from "./dom.js";

const notes = new Map();
let count = 0;

/** Each mistake is { field, message }. The first one's field gets the focus. */
export function showMistakes(mistakes) {
  for (const { field, message } of mistakes) {
    const note = notes.get(field) ?? addNote(field);
    note.append(element("p", {}, message));
  }
  const first = mistakes[0]?.field;
  first?.focus();
  notes.get(first)?.scrollIntoView({ block: "nearest" });
}

export function clearMistakes(within) {
  for (const [field, note] of notes) {
    if (field.isConnected && !within.contains(field)) continue;
    describe(field, descriptions(field).filter(id => id !== note.id));
    field.removeAttribute("aria-invalid");
    note.remove();
    notes.delete(field);
  }
}

function addNote(field) {
  const note = element("div", { id: `mistake-${++count}`, className: "mistake", role: "alert" });
  (field.closest(".row") ?? field).after(note);
  describe(field, [...descriptions(field), note.id]);
  field.setAttribute("aria-invalid", "true");
  notes.set(field, note);
  return note;
}

const descriptions = field => field.getAttribute("aria-describedby")?.match(/\S+/g) ?? [];
const describe = (field, ids) => field.setAttribute("aria-describedby", ids.join(" "));
