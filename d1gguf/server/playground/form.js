// The questions form: a card for each draft, which it edits in place.

import { button, byId, element } from "./dom.js";
import { KINDS, blankDraft, blankOption } from "./drafts.js";
import { clearMistakes } from "./mistakes.js";

export class QuestionsForm {
  #drafts;
  #cards;
  #onEdit;

  constructor(onEdit) {
    this.#onEdit = onEdit;
    byId("add-question").onclick = () => {
      this.#drafts.push(blankDraft());
      this.#redraw(this.#drafts.length - 1, "instructions");
    };
  }

  show(drafts) {
    this.#drafts = drafts;
    this.#cards = drafts.map((draft, index) => new Card(draft, index + 1, {
      edited: this.#onEdit,
      reshaped: part => this.#redraw(index, part),
      removed: () => {
        drafts.splice(index, 1);
        this.#redraw(index, "instructions");
      },
    }));
    byId("cards").replaceChildren(...this.#cards.map(card => card.node));
    clearMistakes(byId("form-view"));
  }

  /** A part of a question's card, or the nearest thing to it. */
  field(question, part) {
    return this.#cards[question]?.field(part) ?? byId("add-question");
  }

  #redraw(question, focusedPart) {
    this.show(this.#drafts);
    this.field(question, focusedPart).focus();
    this.#onEdit();
  }
}

class Card {
  #draft;
  #events;
  #parts = new Map();

  constructor(draft, number, events) {
    this.#draft = draft;
    this.#events = events;
    const ariaLabel = `Question ${number}`;
    const [first, ...rest] = draft.json ? this.#asJson() : this.#asFields();
    const top = row(first, iconButton("✕", `Remove question ${number}`, events.removed));
    this.node = element("div", { className: "card", role: "group", ariaLabel }, top, ...rest);
    // Editing one field can mend another's mistake, such as too few options.
    this.node.oninput = () => clearMistakes(this.node);
  }

  field(part) {
    return this.#parts.get(part) ?? this.#parts.get("instructions");
  }

  #asJson() {
    const { id, json } = this.#draft;
    const note = "The form cannot show all of this question. To change it, use the JSON view.";
    return [
      element("p", { className: "wording" }, id),
      this.#part("instructions", element("pre", { className: "code", tabIndex: -1 }, json)),
      element("p", { className: "quiet" }, note),
    ];
  }

  #asFields() {
    const draft = this.#draft;
    const wording = this.#text(draft, "wording", {
      className: "wording", ariaLabel: "Question", placeholder: "Write a question",
    });
    const name = this.#text(draft, "id", { placeholder: "optional, for exports" }, "input");
    const settings = row(fields(
      labelled("Answer", this.#part("type", this.#kindMenu())),
      labelled("Name", this.#part("id", name)),
    ));
    const criteria = draft.kind === "noul" ? [this.#sides()] : this.#options();
    return [this.#part("instructions", wording), settings, ...criteria];
  }

  #kindMenu() {
    const kinds = Object.entries(KINDS).map(([kind, { title }]) => new Option(title, kind));
    const menu = element("select", { ariaLabel: "Kind of answer" }, ...kinds);
    menu.value = this.#draft.kind;
    menu.onchange = () => {
      this.#draft.kind = menu.value;
      this.#events.reshaped("type");
    };
    return menu;
  }

  #sides() {
    const draft = this.#draft;
    const side = name => {
      const ariaLabel = `What counts as ${name}`;
      return this.#text(draft, name, { ariaLabel, placeholder: ariaLabel });
    };
    return element(
      "details",
      { open: Boolean(draft.yes || draft.no) },
      element("summary", { className: "quiet" }, "Describe yes and no (optional)"),
      fields(side("yes"), side("no")),
    );
  }

  #options() {
    const { kind, options } = this.#draft;
    const [caption, text] = kind === "score"
      ? ["Levels, lowest first", "Add a level"]
      : ["Options", "Add an option"];
    const add = button(text, () => this.#insertOption(options.length), { className: "plain" });
    const rows = options.map((option, index) => this.#option(option, index));
    const firstBlank = options.findIndex(({ label }) => !label);
    this.#part("add", add);
    this.#part("criteria", this.#parts.get(`option ${firstBlank}`) ?? add);
    return [
      element("p", { className: "quiet" }, caption),
      element("ol", { className: "options" }, ...rows),
      add,
    ];
  }

  #option(option, index) {
    const { kind, options } = this.#draft;
    const title = `${kind === "score" ? "Level" : "Option"} ${index + 1}`;
    const name = title.toLowerCase();
    const label = this.#text(option, "label", { ariaLabel: title, placeholder: title });
    label.onkeydown = event => this.#nextOnEnter(event, index + 1);
    const texts = fields(this.#part(`option ${index}`, label));
    if (kind !== "score") {
      texts.append(this.#text(option, "description", {
        className: "description",
        ariaLabel: `Description of ${name}`,
        placeholder: "Description (optional)",
      }));
    }
    const raise = iconButton("↑", `Move ${name} up`, () => {
      options.splice(index - 1, 2, option, options[index - 1]);
      this.#events.reshaped(index > 1 ? `raise ${index - 1}` : "option 0");
    });
    raise.disabled = index === 0;
    const remove = iconButton("✕", `Remove ${name}`, () => {
      options.splice(index, 1);
      this.#events.reshaped(index < options.length ? `option ${index}` : "add");
    });
    return element("li", {}, row(texts, this.#part(`raise ${index}`, raise), remove));
  }

  #nextOnEnter(event, next) {
    const modified = event.shiftKey || event.ctrlKey || event.metaKey;
    if (event.key !== "Enter" || modified || event.isComposing) return;
    event.preventDefault();
    if (this.#draft.options[next]?.label === "") this.field(`option ${next}`).focus();
    else this.#insertOption(next);
  }

  #insertOption(index) {
    this.#draft.options.splice(index, 0, blankOption());
    this.#events.reshaped(`option ${index}`);
  }

  /** A text area unless told otherwise, since an input would drop line breaks. */
  #text(owner, key, properties, tag = "textarea") {
    const field = element(tag, { rows: 1, dir: "auto", value: owner[key], ...properties });
    field.oninput = () => {
      owner[key] = field.value;
      this.#events.edited();
    };
    return field;
  }

  #part(name, node) {
    this.#parts.set(name, node);
    return node;
  }
}

const row = (...children) => element("div", { className: "row" }, ...children);
const fields = (...children) => element("div", { className: "fields" }, ...children);

function labelled(text, field) {
  return element("label", {}, element("span", { className: "quiet" }, text), field);
}

function iconButton(icon, title, onclick) {
  return button(icon, onclick, { className: "icon", title, ariaLabel: title });
}
