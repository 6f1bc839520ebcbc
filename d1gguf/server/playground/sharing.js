// Taking the work out of the page, as a file or through the clipboard.

import { byId, element } from "./dom.js";
import { printJson } from "./json.js";

const FILE_NAME = "questions.json";

export function downloadQuestions(questions) {
  const href = `data:application/json,${encodeURIComponent(`${printJson(questions)}\n`)}`;
  element("a", { href, download: FILE_NAME }).click();
  showSnippet(
    `d1gguf batch your-table.csv -q ${FILE_NAME} -o answers.csv`,
    "To ask these questions of every row of a table, run:",
  );
}

export async function copySnippet(text, keyed) {
  const reminder = keyed ? " Set D1GGUF_API_KEY before you run it." : "";
  try {
    await navigator.clipboard.writeText(text);
    showSnippet(text, `Copied.${reminder}`);
  } catch {
    // Browsers offer the clipboard only over https and on localhost.
    showSnippet(text, `Copy the selected text.${reminder}`);
    byId("snippet").focus();
    byId("snippet").select();
  }
}

export const hideSnippet = () => showSnippet("", "");

function showSnippet(text, note) {
  Object.assign(byId("snippet"), { value: text, hidden: !text });
  byId("snippet-note").textContent = note;
  if (text) byId("snippet").scrollIntoView({ block: "nearest" });
}
