// A caller's text and options, checked and brought to the standard form of text/cleaning.py.

export const SPACE = /[\p{White_Space}\x1c-\x1f]/u;
const SECOND_HALVES = /[\udc00-\udfff]/g;

// Lengths count code points, as in Python.
export const lengthOf = (text) => text.length - (text.match(SECOND_HALVES)?.length ?? 0);
export const firstOf = (text, count) => [...text.slice(0, 2 * count)].slice(0, count).join("");

export function lastOf(text, count) {
  const end = text.slice(-count);
  return lengthOf(end) === end.length ? end : [...text.slice(-2 * count)].slice(-count).join("");
}

export const codesOf = (text) => Uint32Array.from(text, (character) => character.codePointAt(0));
export const isBlank = (text) => !trimmedEnd(text);

export function trimmedEnd(text) {
  let end = text.length;
  while (end > 0 && SPACE.test(text[end - 1])) end--;
  return text.slice(0, end);
}

export const trimmed = (text) => trimmedEnd(text).replace(/^[\p{White_Space}\x1c-\x1f]+/u, "");
export const normalized = (text) => text.replace(/\r\n?/g, "\n").replaceAll("\ufeff", "").normalize("NFC");

/** Python's `text.upper().casefold()`, which folds Cherokee to its capitals. */
export const folded = (text) =>
  text
    .toUpperCase()
    .toLowerCase()
    .replace(/[ßς\p{sc=Cherokee}]/gu, (each) => ({ ß: "ss", ς: "σ" })[each] ?? each.toUpperCase());

/** The last line keeps its trailing whitespace. */
export function cleanPrompt(text) {
  if (typeof text !== "string") throw new TypeError(`Expected text, not ${typeof text}.`);
  if (/\p{Surrogate}/u.test(text))
    throw new RangeError("The text is not valid Unicode: it has half of a surrogate pair.");
  const lines = normalized(text).split("\n");
  return [...lines.slice(0, -1).map(trimmedEnd), lines.at(-1)].join("\n");
}

export const clean = (text) => trimmedEnd(cleanPrompt(text));

/** Whether a model knows none of a text's letters. Digits and punctuation count only in a text with no letter. */
export const isUnknown = (text, isKnown) =>
  !(text.match(/\p{L}/gu) ?? [...text].filter((each) => !isBlank(each))).some(isKnown);

// An option is its default, its test, and what the test asks for.
export const flag = () => [false, (value) => typeof value === "boolean", "true or false"];
export const oneOf = (usual, choices, wanted) => [usual, (value) => choices.includes(value), wanted];

export function wholeNumber(usual, least, most = Infinity) {
  const isValid = (value) => Number.isSafeInteger(value) && least <= value && value <= most;
  return [usual, isValid, `a whole number from ${least} ${most === Infinity ? "up" : `to ${most}`}`];
}

/** Each of the `known` options, as given or else by default. */
export function checked(options, known) {
  if (typeof (options ??= {}) !== "object")
    throw new TypeError(`The options must be an object, not a ${typeof options}.`);
  const stray = Object.keys(options).find((name) => !Object.hasOwn(known, name));
  if (stray) throw new TypeError(`There is no option ${stray}. There are ${Object.keys(known).join(", ")}.`);
  const settings = {};
  for (const [name, [usual, isValid, wanted]] of Object.entries(known)) {
    if (options[name] != null && !isValid(options[name])) throw new RangeError(`${name} must be ${wanted}.`);
    settings[name] = options[name] ?? usual;
  }
  return settings;
}

/** A pattern from `shared_parts` in patterns.py. */
export const patternOf = ([parts, order], flags = "gu") =>
  new RegExp(order.map((index) => parts[index]).join(""), flags);
