// The list of pictures: choosing, dropping, pasting and removing them.

import { button, byId, element } from "./dom.js";
import { clearMistakes, showMistakes } from "./mistakes.js";
import { readPicture } from "./picture-file.js";
import { loadPictures, savePictures } from "./storage.js";

export class Pictures {
  #list = byId("pictures");
  #addButton = byId("add-pictures");
  #pictures = [];
  #onChange;

  /** Settles once all that was added is listed. Files wait their turn, which keeps their order. */
  ready = loadPictures().then(pictures => this.#show(pictures));

  constructor(onChange) {
    this.#onChange = onChange;
    const chooser = byId("picture-files");
    this.#addButton.onclick = () => chooser.click();
    chooser.onchange = () => {
      this.#enqueue([...chooser.files]);
      chooser.value = "";
    };
    document.ondragover = event => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    };
    document.ondrop = event => this.#take(event, event.dataTransfer.files);
    document.onpaste = event => {
      // Office programs copy text together with a picture of it.
      if (!event.clipboardData.getData("text/plain")) this.#take(event, event.clipboardData.files);
    };
  }

  get urls() {
    return this.#pictures.map(({ url }) => url);
  }

  clear() {
    this.ready = this.ready.then(() => this.#change([]));
  }

  /** Where a mistake in one picture, or in all of them, belongs. */
  field(index) {
    return this.#list.children[index]?.querySelector("button") ?? this.#addButton;
  }

  #take(event, [...files]) {
    if (!files.length) return;
    event.preventDefault();
    this.#enqueue(files);
  }

  #enqueue(files) {
    this.ready = this.ready.then(() => this.#add(files));
  }

  async #add(files) {
    const added = [];
    const mistakes = [];
    for (const file of files) {
      try {
        added.push(await readPicture(file));
      } catch (error) {
        const message = `“${file.name}” ${error.message}, so it was left out.`;
        mistakes.push({ field: this.#addButton, message });
      }
    }
    this.#change([...this.#pictures, ...added]);
    showMistakes(mistakes);
  }

  #change(pictures) {
    this.#show(pictures);
    savePictures(pictures);
    this.#onChange();
  }

  #show(pictures) {
    this.#pictures = pictures;
    this.#list.replaceChildren(...pictures.map((picture, index) => this.#item(picture, index)));
    clearMistakes(this.#addButton);
  }

  #item({ name, url, drawable }, index) {
    const preview = drawable
      ? element("img", { className: "preview", src: url, alt: "" })
      : element("span", { className: "preview" }, "No preview");
    const caption = element("span", { className: "caption" }, `${index + 1}. ${name}`);
    const remove = button("Remove", () => {
      this.#change(this.#pictures.filter((_, other) => other !== index));
      this.field(index).focus();
    }, { ariaLabel: `Remove ${name}` });
    return element("li", {}, element("div", { className: "row" }, preview, caption, remove));
  }
}
