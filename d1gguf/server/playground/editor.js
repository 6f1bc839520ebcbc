// The questions in two views, the form and JSON. The one on show is what gets asked.

import { mistakesIn } from "./checks.js";
import { byId } from "./dom.js";
import { idOf, toDrafts, toQuestions } from "./drafts.js";
import { QuestionsForm } from "./form.js";
import { JsonObject, parseJson, printJson } from "./json.js";
import { clearMistakes, showMistakes } from "./mistakes.js";

const VIEWS = ["form", "json"];

export class QuestionsEditor {
  #form = new QuestionsForm(() => this.#edited());
  #json = byId("json");
  #view;
  #drafts;
  // While this holds, switching converts nothing, so a look at the other view changes nothing.
  #viewsAgree;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    this.#json.oninput = () => this.#edited();
    for (const view of VIEWS) byId(`show-${view}`).onclick = () => this.#switchTo(view);
  }

  get saved() {
    const json = this.#json.value;
    return { view: this.#view, drafts: this.#drafts, json, viewsAgree: this.#viewsAgree };
  }

  restore({ drafts, view = "form", json = "", viewsAgree = false }) {
    this.#drafts = drafts;
    this.#json.value = json;
    this.#viewsAgree = viewsAgree;
    this.#show(view);
  }

  /** The questions as a JsonObject, or null while the JSON view holds something else. */
  get questions() {
    if (this.#view === "form") return toQuestions(this.#drafts);
    return this.#readJson().questions ?? null;
  }

  mistakes() {
    if (this.#view === "json") {
      const { mistake } = this.#readJson();
      if (mistake) return [mistake];
    }
    return mistakesIn(this.#shownDrafts).map(mistake => this.#placed(mistake));
  }

  /** A server's complaint about a question, with the field that it belongs beside. */
  place([id, part], message) {
    const ids = this.#shownDrafts.map(idOf);
    // The server asks each option of an "any that apply" under the id "<question>.<option>".
    const named = ids.includes(id) ? id : ids.find(start => id?.startsWith(`${start}.`));
    const question = ids.indexOf(named);
    return this.#placed({ question, part, message });
  }

  get #shownDrafts() {
    return this.#view === "form" ? this.#drafts : toDrafts(this.questions);
  }

  #placed({ question, part, message }) {
    if (this.#view === "form") return { field: this.#form.field(question, part), message };
    const [id] = this.questions.pairs[question] ?? [];
    return { field: this.#json, message: id ? `In “${id}”: ${message}` : message };
  }

  #readJson() {
    const failed = message => ({ mistake: { field: this.#json, message } });
    try {
      const questions = parseJson(this.#json.value.trimEnd() || "{}");
      if (questions instanceof JsonObject) return { questions };
      return failed('Put the questions in braces, each under a name: {"name": {…}}.');
    } catch (error) {
      return failed(`This is not JSON yet. ${error.message}`);
    }
  }

  #edited() {
    this.#viewsAgree = false;
    this.#onChange();
  }

  #switchTo(view) {
    if (view === this.#view) return;
    clearMistakes(this.#json);
    if (!this.questions) {
      showMistakes([this.#readJson().mistake]);
      return;
    }
    if (!this.#viewsAgree && view === "json") this.#json.value = printJson(this.questions);
    if (!this.#viewsAgree && view === "form") this.#drafts = toDrafts(this.questions);
    this.#viewsAgree = true;
    this.#show(view);
    this.#onChange();
  }

  #show(shown) {
    this.#view = shown;
    this.#form.show(this.#drafts);
    for (const view of VIEWS) {
      byId(`${view}-view`).hidden = view !== shown;
      byId(`show-${view}`).setAttribute("aria-pressed", view === shown);
    }
  }
}
