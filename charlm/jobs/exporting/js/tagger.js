// The tagger, as in kinds/tagger/.

import { argmax, bagsOf, call, core, linear, logSumExp, makeEncoder, placesAmong, range, rowsOf } from "./core.js";
import { MODEL } from "./model.js";
import { sentencesOf, tokensOf } from "./pretokenizer.js";
import { checked, cleanPrompt, codesOf, flag, lengthOf, normalized, oneOf } from "./text.js";

const { states: STATES, scheme, joint, suffixed, bare, outside } = MODEL.tagset;
const { WINDOW, MARGIN } = MODEL.tagging;
const KEYS = 28; // WORD_KEYS + PAIR_KEYS in keys.h
const TAG_OPTIONS = { pretokenized: flag(), unit: oneOf("line", ["line", "paragraph"], '"line" or "paragraph"') };
const [placesOf, sumVectors] = [placesAmong("feature_keys"), bagsOf("features")];
const [encode, output] = [makeEncoder(), linear("output.weight", "output.bias")];

/** A word with its runs of capitals, small letters, caseless letters and digits as X, x, a and 9: "Xx-9". */
function shapeOfWord(word) {
  const classOf = (_, capital, small, caseless) => (capital ? "X" : small ? "x" : caseless ? "a" : "9");
  return word
    .replace(/([\p{Lu}\p{Lt}])|(\p{Ll})|([\p{Lo}\p{Lm}\p{Mn}\p{Mc}])|\p{Nd}/gu, classOf)
    .replace(/(.)\1+/gsu, "$1");
}

/** For each word, the logit of each state. */
function scoresOf(words) {
  const formsOf = (word, lower = word.toLowerCase()) => [lower, word, shapeOfWord(word), lower.normalize("NFD")];
  const [forms, keys] = [words.flatMap((word) => formsOf(normalized(word))), new BigUint64Array(words.length * KEYS)];
  call(core.hash_sentence, codesOf(forms.join("")), Int32Array.from(forms, lengthOf), words.length, keys);
  const rows = placesOf(keys).map((place) => (place < 0 ? -1 : place + 1));
  const vectors = sumVectors(rows, Array(words.length).fill(KEYS));
  return rowsOf(output(encode(vectors)), STATES.length);
}

/** ["B", "PER"] for B-PER or PER_B. Any tag that is no part of a span counts as outside. */
function letterAndLabel(tag) {
  const found =
    tag.match(/^(?<letter>[BIMELSU])(?:[-_](?<label>.+))?$/s) ?? tag.match(/^(?<label>.+)[-_](?<letter>[BIMELSU])$/s);
  return [found?.groups.letter ?? "O", found?.groups.label ?? ""];
}

// A state needs, and leaves, either 0 for no open span or the number of the open span's label.
const numbered = (letters) =>
  STATES.map(letterAndLabel).map(([letter, label]) =>
    scheme && letters.includes(letter) ? 1 + MODEL.info.labels.indexOf(label) : 0,
  );
const [NEEDS, LEAVES] = [numbered("IE"), numbered("BI")];

/** After each number of tokens, by what is left open: the scores of all possible paths, as `combine` joins them. */
function pathTotals(scores, needs, leaves, combine) {
  const totals = [range(1 + Math.max(...leaves, ...needs)).map((open) => (open ? -Infinity : 0))];
  for (const row of scores) {
    const [before, after] = [totals.at(-1), totals[0].map(() => -Infinity)];
    row.forEach((score, state) => (after[leaves[state]] = combine(after[leaves[state]], before[needs[state]] + score)));
    totals.push(after);
  }
  return totals;
}

/** Each word's `state` by Viterbi's search, and the `prob` of its span by the forward-backward algorithm. */
function decodeWindow(words) {
  const scores = scoresOf(words);
  const [best, path] = [pathTotals(scores, NEEDS, LEAVES, Math.max), []];
  for (let at = words.length - 1, open = 0; at >= 0; at--) {
    const totalOf = (score, state) => (LEAVES[state] === open ? best[at][NEEDS[state]] + score : -Infinity);
    path[at] = argmax(Array.from(scores[at], totalOf));
    open = NEEDS[path[at]];
  }
  const decoded = path.map((state) => ({ state: STATES[state], prob: 0 }));
  if (!scheme) return decoded;
  const scaled = scores.map((row) => row.map((score) => score * MODEL.spanScale));
  const added = (one, other) => logSumExp([one, other]);
  const forward = pathTotals(scaled, NEEDS, LEAVES, added);
  const backward = pathTotals([...scaled].reverse(), LEAVES, NEEDS, added).reverse();
  for (const { first, after } of spansOf(decoded.map(({ state }) => state))) {
    const own = path.slice(first, after).reduce((sum, state, at) => sum + scaled[first + at][state], 0);
    const prob = Math.exp(Math.min(0, forward[first][0] + own + backward[after][0] - backward[0][0]));
    for (const word of decoded.slice(first, after)) word.prob = prob;
  }
  return decoded;
}

/** A long sentence is read a window at a time, with some context on each side. */
function decodeSentence(tokens) {
  return range(Math.ceil(tokens.length / WINDOW)).flatMap((index) => {
    const [start, margin] = [index * WINDOW, index ? MARGIN : 0];
    const words = tokens.slice(start - margin, start + WINDOW + MARGIN).map(({ text }) => text);
    return decodeWindow(words).slice(margin, margin + WINDOW);
  });
}

/** The spans of tags in any scheme. An I or E with no B before it starts a span. */
function spansOf(tags) {
  const spans = [];
  let open = null;
  tags.map(letterAndLabel).forEach(([letter, label], at) => {
    if (open && !label && "IMEL".includes(letter)) ({ label } = open);
    if ("OBSU".includes(letter) || label !== open?.label) open = null;
    if (letter !== "O" && !open) spans.push((open = { first: at, label }));
    if (open) open.after = at + 1;
    if ("ELSU".includes(letter)) open = null;
  });
  return spans;
}

/** The same spans, in the scheme and the spelling of the training file. */
function written(states) {
  const [tags, [opening, middle, closing, only, touching]] = [states.map(() => outside), MODEL.letters];
  spansOf(states).forEach(({ first, after, label }, index, spans) => {
    const touches = touching && spans[index - 1]?.after === first && spans[index - 1].label === label;
    const letters = after - first > 1 ? [opening, ...Array(after - first - 2).fill(middle), closing] : [only];
    if (touches) letters[0] = touching;
    const joined = (letter) => (suffixed ? label + joint + letter : letter + joint + label);
    letters.forEach((letter, at) => (tags[first + at] = !label || bare.includes(letter) ? letter : joined(letter)));
  });
  return tags;
}

export function tag(text, options) {
  cleanPrompt(text); // only to check it: offsets count in the caller's own text
  const { pretokenized, unit } = checked(options, TAG_OPTIONS);
  const sentences = unit === "line" ? [tokensOf(text, pretokenized)] : sentencesOf(text, pretokenized);
  const [tokens, decoded] = [sentences.flat(), sentences.flatMap(decodeSentence)];
  const states = decoded.map(({ state }) => state);
  const tags = scheme ? written(states) : states;
  const offsets = [0];
  for (const unit of text.split("")) offsets.push(offsets.at(-1) + lengthOf(unit));
  const spans = (scheme ? spansOf(tags) : []).map(({ first, after, label }) => {
    const [{ start }, { end }] = [tokens[first], tokens[after - 1]];
    const prob = decoded.slice(first, after).reduce((least, word) => Math.min(least, word.prob), 1);
    return { start: offsets[start], end: offsets[end], label, text: text.slice(start, end), prob };
  });
  return { text, tokens: tokens.map((token) => token.text), tags, spans };
}
