// JSON that stays as typed. JSON.parse would put the key "1" before "2", drop a repeated key and
// round a long number, and the model would then read something else.

export class JsonObject {
  constructor(pairs) {
    this.pairs = pairs;
  }

  /** A field's value. Like the server, this takes its name in any letter case. */
  field(name) {
    return this.pairs.find(([key]) => key.trim().toLowerCase() === name)?.[1];
  }
}

class JsonNumber {
  constructor(digits) {
    this.digits = digits;
  }
}

const SPACE = /[ \t\r\n]*/y;
const STRING = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"/y;
const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const WORD = /true|false|null/y;

class Reader {
  #text;
  #position = 0;

  constructor(text) {
    this.#text = text;
  }

  document() {
    const value = this.#value();
    return this.#take(/$/y) === undefined ? this.#fail("nothing more") : value;
  }

  #value() {
    if (this.#take(/\{/y)) return new JsonObject(this.#items(() => this.#pair(), "}"));
    if (this.#take(/\[/y)) return this.#items(() => this.#value(), "]");
    const digits = this.#take(NUMBER);
    if (digits) return new JsonNumber(digits);
    const word = this.#take(WORD);
    return word ? JSON.parse(word) : this.#string("a value, such as text in double quotes");
  }

  #items(readItem, closer) {
    const items = [];
    const end = new RegExp(`\\${closer}`, "y");
    while (!this.#take(end)) {
      if (items.length && !this.#take(/,/y)) this.#fail(`a comma or ${closer}`);
      items.push(readItem());
    }
    return items;
  }

  #pair() {
    const key = this.#string("a name in double quotes");
    return this.#take(/:/y) ? [key, this.#value()] : this.#fail("a colon");
  }

  #string(expected) {
    const quoted = this.#take(STRING) ?? this.#fail(expected);
    try {
      return JSON.parse(quoted);
    } catch {
      return this.#fail("\\\\ for a backslash and \\t for a tab");
    }
  }

  #take(pattern) {
    this.#match(SPACE);
    return this.#match(pattern);
  }

  #match(pattern) {
    pattern.lastIndex = this.#position;
    const found = pattern.exec(this.#text)?.[0];
    this.#position += found?.length ?? 0;
    return found;
  }

  #fail(expected) {
    const line = this.#text.slice(0, this.#position).split("\n").length;
    throw new SyntaxError(`Line ${line} needs ${expected}.`);
  }
}

export const parseJson = text => new Reader(text).document();

export function printJson(value, indent = "") {
  const inner = `${indent}  `;
  const block = (open, lines, close) => {
    const body = lines.map(line => `\n${inner}${line}`).join(",");
    return body ? `${open}${body}\n${indent}${close}` : open + close;
  };

  if (value instanceof JsonObject) {
    const line = ([key, item]) => `${JSON.stringify(key)}: ${printJson(item, inner)}`;
    return block("{", value.pairs.map(line), "}");
  }
  if (Array.isArray(value)) return block("[", value.map(item => printJson(item, inner)), "]");
  return value instanceof JsonNumber ? value.digits : JSON.stringify(value);
}
