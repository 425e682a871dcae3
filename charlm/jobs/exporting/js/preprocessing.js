// A caller's text in the form of a language model's corpus, as in kinds/language/preprocessing.py.

import { MODEL } from "./model.js";
import { SPACE, clean, cleanPrompt, lengthOf } from "./text.js";

const UNSPACED = /[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff00-\uff9f\u{20000}-\u{3ffff}]/u;
const HANGUL = /[\u1100-\u11ff\u3130-\u318f\uac00-\ud7af]/;
const BROKEN_WORD = /[^\p{White_Space}\x1c-\x1f-](-|--|[\u00ad\u2010\u2013\u2014])$/u;
const INDENT = String.raw`(?:(?!\n)${SPACE.source})*`;
const LETTERS = String.raw`([\p{L}\p{Nl}\p{No}]+)`;
const WRAP = new RegExp(String.raw`([^\n])\n(?!\n)${INDENT}`, "gu");
const SPLIT_WORD = new RegExp(String.raw`(?<![\p{L}\p{N}_])${LETTERS}([-\u00ad\u2010])\n${INDENT}(?=${LETTERS})`, "gu");
const HYPHENATED = new RegExp(String.raw`(?<![\p{L}\p{N}_])${LETTERS}[-\u2010](?=${LETTERS})`, "gu");
const STRIP = MODEL.strip && new RegExp(MODEL.strip, "gu");

export const SEPARATOR = MODEL.info.unit === "paragraph" ? "\n\n" : "\n";

export const unwrap = (text) => text.replace(WRAP, unwrapped);
const asRead = (text) => (MODEL.unwrap ? unwrap(text) : text);

/** Text that something will follow. */
export function asPrompt(text) {
  const most = MODEL.limits.PROMPT_CHARACTERS;
  if (lengthOf((text = cleanPrompt(text))) > most)
    throw new RangeError(`The prompt is over ${most} characters. Shorten it.`);
  return asRead(text);
}

/** A clean text as a whole sequence. */
export const asScored = (text) => asRead(MODEL.dehyphenate ? dehyphenated(stripped(text)) : stripped(text));

/** Text cut where a corpus would be. The last part is still open, and only it can be empty. */
export const sequencesOf = (text) => text.replace(/^\n+/, "").split(new RegExp(`${SEPARATOR}+`));

function stripped(text) {
  const rest = STRIP ? text.replace(STRIP, "") : text;
  if (rest === text) return text;
  const kept = clean(rest).replace(/^\n+/, "");
  // An emptied line must not cut a paragraph in two.
  return text.includes("\n\n") ? kept : kept.replace(/\n\n+/g, "\n");
}

/** Join the words that are split at a line's end, except names like Anglo-Saxon and those that have a hyphen elsewhere. */
function dehyphenated(text) {
  const compounds = new Set(Array.from(text.matchAll(HYPHENATED), ([, head, tail]) => `${head}-${tail}`.toLowerCase()));
  return text.replace(SPLIT_WORD, (split, head, hyphen, tail) => {
    const isCapitals = /\p{Uppercase}/u.test(head) && !/[\p{Lowercase}\p{Lt}]/u.test(head);
    const isCompound = compounds.has(`${head}-${tail}`.toLowerCase()) || (/^\p{Uppercase}/u.test(tail) && !isCapitals);
    return isCompound && hyphen !== "\u00ad" ? split : head;
  });
}

/** What stood where a line was broken, after the line's `last` character. */
function unwrapped(wrap, last, place, text) {
  const [next = ""] = text.slice(place + wrap.length, place + wrap.length + 2);
  const isUnspaced = UNSPACED.test(last + next) && !HANGUL.test(last + next);
  return isUnspaced || BROKEN_WORD.test(text.slice(Math.max(0, place - 2), place) + last) ? last : `${last} `;
}
