// `complete`: a beam search for the likeliest ways to finish a word or a line, as in kinds/language/completion.py.

import { indexesOfLargest, logSumExp, range } from "./core.js";
import { LABEL_OPTION, Prompt, tokenizer } from "./language.js";
import { MODEL } from "./model.js";
import { checked, cleanPrompt, flag, isBlank, oneOf, wholeNumber } from "./text.js";
import { EOS, UNK } from "./tokenizers.js";

const { NARROWEST_BEAM, BEAM_PER_COMPLETION, MOST_TOKENS, INITIALS, VOWELS, FINALS } = MODEL.completion;
const COMPLETE_OPTIONS = {
  k: wholeNumber(3, 1, MODEL.limits.BEAM),
  to: oneOf("word", ["word", "end"], '"word" or "end"'),
  label: LABEL_OPTION,
  composing: flag(),
};
const IN_WORD = MODEL.tokenizer.letters ?? String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}`;
const WORD = `[${IN_WORD}]+(?:['’][${IN_WORD}]+)*`;
// Each matches a completion, and then what may follow without ending it: "don'" can still become "don't".
const COMPLETIONS = { word: new RegExp(`^(?:(${WORD})['’]?)?`, "u"), end: /^([^\n]*)/ };
const BOUNDARIES = { word: new RegExp(`^[^${IN_WORD}'’]`, "u"), end: /^\n/ };
const LAST_WORD = new RegExp(`$(?<=((?:${WORD}['’]?)?))`, "u");
const SYLLABLE = /[가-힣]/g;

// UNK and a part of a character have no text, and are never proposed.
const proposals = tokenizer.texts.map((text, id) => (id === UNK ? "" : text));
const idsWhere = (test) => range(proposals.length).filter((id) => test(proposals[id], id));
const byProb = (found) => [...found].sort(([, one], [, other]) => other - one);

/** Text with each Hangul syllable as the jamo that type it on the standard Korean keyboard. */
function keystrokes(text) {
  return text.replace(SYLLABLE, (syllable) => {
    const number = syllable.charCodeAt(0) - 0xac00;
    const rest = Math.floor(number / FINALS.length);
    return INITIALS[Math.floor(rest / VOWELS.length)] + VOWELS[rest % VOWELS.length] + FINALS[number % FINALS.length];
  });
}

const agree = (one, other) => one.startsWith(other) || other.startsWith(one);

/** A branch has its `text` from the start of the word or line, and its `position` given what was typed. */
function extended({ text, position, afterWord }, id) {
  const isWord = tokenizer.words[id];
  const space = isWord && afterWord ? " " : "";
  return { text: text + space + proposals[id], position: position.after(id), afterWord: isWord };
}

/** The shortest extensions of a branch whose keystrokes begin with `keys`. */
function typing(branch, keys) {
  const rest = keys.slice(keystrokes(branch.text).length);
  const fits = (text, id) => text && !(branch.afterWord && tokenizer.words[id]) && agree(keystrokes(text), rest);
  return rest ? idsWhere(fits).flatMap((id) => typing(extended(branch, id), keys)) : [branch];
}

/** The likeliest ways to finish the prompt's last token, given that a half-typed syllable's `keys` follow. */
function firstBranches(prompt, typed, keys, label, width) {
  const logProbsOf = (all) => all.map(({ position }) => position.logProb);
  const likeliest = (all) => indexesOfLargest(logProbsOf(all), width, -Infinity).map((at) => all[at]);
  const isInUnknownWord = ({ position }) =>
    position.token === UNK && tokenizer.impliesSpaces && /[\p{L}\p{N}]$/u.test(typed);
  const healings = keys
    ? prompt.healings(label).filter(({ text }) => agree(keystrokes(text), keys))
    : likeliest(prompt.healings(label));
  const healed = healings
    .filter((each) => !isInUnknownWord(each))
    .map((each) => ({ ...each, text: typed + each.text }));
  if (!keys) return healed;
  const branches = healed.flatMap((branch) => typing(branch, keystrokes(typed) + keys));
  const total = logSumExp(logProbsOf(branches));
  return likeliest(branches.map((branch) => ({ ...branch, position: branch.position.shifted(-total) })));
}

export function complete(text = "", options) {
  const { k, to, label, composing } = checked(options, COMPLETE_OPTIONS);
  text = cleanPrompt(text);
  const last = text.slice(-1);
  const keys = INITIALS.includes(last) || (composing && last.match(SYLLABLE)) ? keystrokes(last) : "";
  const prompt = new Prompt(keys ? text.slice(0, -1) : text);
  const line = prompt.text.split("\n").at(-1);
  const typed = to === "end" ? line : line.match(LAST_WORD)[1];
  const maySpace = !typed && !isBlank(line.slice(-1)); // between punctuation and a word
  const [width, found, size] = [Math.max(NARROWEST_BEAM, BEAM_PER_COMPLETION * k), new Map(), proposals.length];
  const credit = (completion, prob) => {
    if (completion.startsWith(typed) && !isBlank(completion.slice(-1)))
      found.set(completion, (found.get(completion) ?? 0) + prob);
  };
  const endings = idsWhere((piece, id) => id === EOS || BOUNDARIES[to].test(piece));
  const endingsAfterWord =
    to === "word" ? [...new Set([...endings, ...idsWhere((_, id) => tokenizer.words[id])])] : endings;
  const apostrophes = idsWhere((piece) => to === "word" && /^['’]/.test(piece));
  const unproposed = idsWhere((piece) => !piece);

  let branches = firstBranches(prompt, typed, keys, label, width);
  for (let step = 0; step < MOST_TOKENS[to] && branches.length; step++) {
    const beam = branches.flatMap((branch) => {
      const written = maySpace ? branch.text.replace(/^ /, "") : branch.text;
      const [matched, completion = ""] = written.match(COMPLETIONS[to]);
      if (matched === written) return [{ ...branch, completion }];
      credit(completion, Math.exp(branch.position.logProb));
      return [];
    });
    const probs = new Float64Array(beam.length * size);
    const totalOf = (row, ids) => ids.reduce((sum, id) => sum + probs[row * size + id], 0);
    beam.forEach(({ position, completion, afterWord }, row) => {
      const ends = completion ? (afterWord ? endingsAfterWord : endings) : [];
      probs.set(position.nextProbs(), row * size);
      credit(completion, totalOf(row, ends));
      for (const id of [...ends, ...unproposed]) probs[row * size + id] = 0;
    });
    // A branch only loses probability, so one below the k-th completion cannot overtake it.
    const floor = byProb(found)[k - 1]?.[1] ?? 0;
    const chosen = new Set(indexesOfLargest(probs, width, floor));
    // A closing quote ends a word too, which shows only a token later.
    beam.forEach(({ completion }, row) => {
      if (!found.has(completion) || found.get(completion) + totalOf(row, apostrophes) < floor) return;
      for (const id of apostrophes) if (probs[row * size + id]) chosen.add(row * size + id);
    });
    branches = Array.from(chosen, (index) => extended(beam[Math.floor(index / size)], index % size));
  }
  const best = byProb(found)
    .slice(0, k)
    .filter(([, prob]) => prob);
  return { text, completions: best.map(([completion, prob]) => ({ text: completion, prob: Math.min(1, prob) })) };
}
