// Cutting a tagger's text into tokens and sentences, as in kinds/tagger/pretokenizer.py and passages.py.
// A token has its `text`, and its `start` and `end` in UTF-16 units.

import { MODEL } from "./model.js";
import { unwrap } from "./preprocessing.js";
import { SPACE, lengthOf, normalized, patternOf, trimmed, trimmedEnd } from "./text.js";

const CUTS = MODEL.pretokenizer;
const { LONGEST_KEPT, LONGEST_ENDING } = MODEL.tagging;
const [ATOM, SENTENCE_END] = [patternOf(MODEL.atom), patternOf(MODEL.sentenceEnd)];
const keptTokens = new Set(CUTS.kept);
const clitics = new Set(CUTS.kept.filter((token) => /^\p{L}?'\p{L}{1,3}$/u.test(token)));
const contractions = new Map(CUTS.contractions.map(([token, ...words]) => [token, words]));
const endings = new Map(CUTS.endings.map(([ending, ...words]) => [ending, words]));

const lowered = (token) => token.toLowerCase().replaceAll("’", "'");

/** No match may be empty. `matchAll` would copy the pattern for each text, which takes longer than the search. */
function matchesIn(text, pattern, offset = 0) {
  const matches = [];
  for (let found; (found = pattern.exec(text)); ) {
    matches.push({ text: found[0], start: offset + found.index, end: offset + pattern.lastIndex });
  }
  return matches;
}

/** A token as parts that spell it. */
const partsOf = ({ start }, texts) => texts.map((text) => ({ text, start, end: (start += text.length) }));

/** Where a word with an apostrophe parts, as do|n't and l'|eau may, or 0. */
function headLength(token) {
  const elided = token.search(/['’]/) + 1;
  if (!elided || keptTokens.has(lowered(token))) return 0;
  if (lengthOf(token.slice(elided)) > 1 && keptTokens.has(lowered(token.slice(0, elided)))) return elided;
  for (let head = Math.max(1, token.length - 5); head < token.length - 1; head++) {
    if (clitics.has(lowered(token.slice(head)))) return head;
  }
  return 0;
}

/** A field's atoms, of which the longest run that spells a kept token is one. */
function cutField(field) {
  const [atoms, tokens] = [matchesIn(field.text, ATOM, field.start), []];
  for (let place = 0, last; place < atoms.length; place = last + 1) {
    const spelled = (last) => field.text.slice(atoms[place].start - field.start, atoms[last].end - field.start);
    last = Math.min(atoms.length, place + LONGEST_KEPT) - 1;
    while (last > place && !keptTokens.has(lowered(spelled(last)))) last--;
    const [text, head] = [spelled(last), headLength(spelled(last))];
    tokens.push(...partsOf(atoms[place], head ? [text.slice(0, head), text.slice(head)] : [text]));
  }
  return tokens;
}

/** The words that a token stands for. Those that it does not spell out share its bounds. */
function expanded(token) {
  const [characters, lower] = [[...token.text], [...normalized(lowered(token.text))]];
  let words = contractions.get(lower.join(""));
  for (let stem = Math.max(2, lower.length - LONGEST_ENDING); !words && stem < lower.length; stem++) {
    words = endings
      .get(lower.slice(stem).join(""))
      ?.map((word, at) => (at ? word : lower.slice(0, stem).join("") + word));
  }
  if (!words) return [token];
  if (words.join("") === lower.join("") && lower.length === characters.length) {
    const asWritten = words.map((word) => characters.splice(0, lengthOf(word)).join(""));
    return partsOf(token, asWritten);
  }
  const isUpper = (text) => /\p{Uppercase}/u.test(text) && !/[\p{Lowercase}\p{Lt}]/u.test(text);
  if (isUpper(token.text) && characters.length > 1) words = words.map((word) => word.toUpperCase());
  else if (isUpper(characters[0])) words = [words[0].replace(/^./u, (first) => first.toUpperCase()), ...words.slice(1)];
  return words.map((text) => ({ ...token, text }));
}

export function tokensOf(text, pretokenized) {
  const fields = matchesIn(text, /[^\p{White_Space}\ufeff]+/gu);
  if (pretokenized) return fields;
  const tokens = CUTS.mode === "fields" ? fields : fields.flatMap(cutField);
  if (!CUTS.spaces) return tokens.flatMap(expanded);
  const edges = tokens.flatMap(({ start, end }) => [start, end]);
  const all = edges
    .slice(1)
    .map((end, at) => ({ text: trimmed(text.slice(edges[at], end)) || " ", start: edges[at], end }));
  return all.filter(({ start, end }) => start < end);
}

/** A paragraph's sentences. Their tokens are those of the text before it was wrapped, and count in the text as it is. */
export function sentencesOf(text, pretokenized) {
  const mode = pretokenized ? "fields" : CUTS.mode;
  const joined = mode === "fields" ? text : unwrap(text.split("\n").map(trimmedEnd).join("\n"));
  const ends = new Map(matchesIn(joined, SENTENCE_END).map(({ text, end }) => [end, text]));
  // The two texts differ only in their whitespace.
  const places = text.split("").flatMap((unit, place) => (SPACE.test(unit) ? [] : [place]));
  const ranks = [0];
  for (const unit of joined.split("")) ranks.push(ranks.at(-1) + !SPACE.test(unit));
  const moved = (token, first = ranks[token.start], after = ranks[token.end]) =>
    first < after
      ? { ...token, start: places[first], end: places[after - 1] + 1 }
      : { ...token, start: places[first - 1] + 1, end: places[first] };
  const sentences = [];
  tokensOf(joined, pretokenized).forEach((token, at, tokens) => {
    const ending = at && token.start !== tokens[at - 1].start && ends.get(token.start);
    const isAbbreviation = ending && mode === "words" && /^\p{L}.*\.$/su.test(tokens[at - 1].text);
    if (!at || (ending && (/\n.*\n/s.test(ending) || !isAbbreviation))) sentences.push([]);
    sentences.at(-1).push(text.includes("\n") ? moved(token) : token);
  });
  return sentences;
}
