// The guards against loops and copies. kinds/language/repetition.py explains them, and supplies every number.

import { argmax, call, core, tensor } from "./core.js";
import { Ids, tokenizer } from "./language.js";
import { MODEL } from "./model.js";
import { SEPARATOR } from "./preprocessing.js";
import { lastOf, lengthOf } from "./text.js";
import { EOS } from "./tokenizers.js";

const RULES = MODEL.penalty;
const pieces = [SEPARATOR, ...tokenizer.texts.slice(1)];
const startsWithLetter = (text) => /^\p{L}/u.test(text);

let corpusText;

/** Whether the index has all of a text. A line break at either end may be half of a paragraph break. */
export function corpusHolds(text) {
  if (!MODEL.hasIndex) return false;
  corpusText ??= spelledCorpus();
  return corpusText.includes(SEPARATOR === "\n" ? text : text.replace(/^\n+|\n+$/g, "") || text);
}

function spelledCorpus() {
  const [ids, blocks] = [tensor("counted_text"), []];
  for (let start = 0, last = {}; start < ids.length; start += 2 ** 16) {
    const spell = (id) => (last = tokenizer.decodeNext(last, id)).text + (id === EOS ? SEPARATOR : "");
    blocks.push(Array.from(ids.subarray(start, start + 2 ** 16), spell).join(""));
  }
  return blocks.join("");
}

function isInsideWord(text) {
  const end = lastOf(text, RULES.LONGEST_WORD + 1);
  const letters = lengthOf(end.match(/[\p{L}\p{N}]*$/u)[0]);
  if (!letters) return /\p{L}['’]$/u.test(end);
  return lastOf(end, 1) < RULES.FIRST_UNSPACED && (letters < RULES.LONGEST_WORD || lengthOf(end) <= RULES.LONGEST_WORD);
}

/** The length of the longest end of `before` that `piece` follows in `text`, or 0 unless that is over `free`. */
function matchLength(before, piece, text, free) {
  let length = free;
  while (length < before.length && text.includes(before.slice(-length - 1).join("") + piece)) length++;
  return length > free ? length : 0;
}

/** How many characters at the end of `ids` are in the corpus. */
function copiedLength(ids) {
  const count = MODEL.hasCorpus ? call(core.match_length, Ids.from(ids), ids.length) : 0;
  if (tokenizer.byCharacter || !count) return count;
  return ids.slice(-count).reduce((sum, id) => sum + lengthOf(pieces[id]) + tokenizer.words[id], 0);
}

/** Zero unless the text ends in three turns of a loop that the corpus is not known to have. */
function loopNats(text, isStray) {
  const [characters, probe] = [[...text], lastOf(text, RULES.SHORT_LOOP / 2)];
  const earlier = text.length > probe.length ? text.lastIndexOf(probe, text.length - probe.length - 1) : -1;
  if (earlier < 0) return 0;
  const [period, hasLetters] = [lengthOf(text.slice(earlier + probe.length)), /\p{L}/u.test(probe)];
  let length = period;
  while (length < characters.length && characters.at(-length - 1) === characters.at(period - length - 1)) length++;
  isStray &&= period === 1;
  if (length < Math.max(hasLetters || isStray ? RULES.SHORT_LOOP : RULES.LONG_LOOP, 3 * period)) return 0;
  if (!isStray && corpusHolds(lastOf(text, length))) return 0;
  return hasLetters && /\S\s+\S/.test(lastOf(text, length)) ? RULES.WORD_LOOP_NATS : RULES.ROW_LOOP_NATS;
}

/** The least of the likeliest `count` logits that add up to `share` of them all at this temperature. */
export function leastKept(logits, count, share, temperature) {
  const likeliest = logits.slice().sort().reverse().slice(0, count);
  return likeliest.at(share < 1 ? call(core.draw, likeliest, likeliest.length, temperature, share) : -1);
}

/** The penalty for one request, or null where tokens are drawn as the model predicts them. */
export function penaltyFor({ temperature, exact, maxCopy, length }, prompt) {
  const isCold = temperature < 1 && !exact;
  const isNeeded = (isCold || maxCopy) && (length || !MODEL.info.isList);
  return isNeeded ? new Penalty(temperature, maxCopy, prompt, isCold) : null;
}

class Penalty {
  constructor(temperature, maxCopy, prompt, isCold) {
    Object.assign(this, { temperature, maxCopy, isCold, prompt: lastOf(prompt, RULES.WINDOW), earlier: "" });
    this.damping = isCold && MODEL.hasCache ? 1 - temperature : 0;
    this.spellingTemperature = isCold ? temperature ** 2 : temperature;
  }

  /** Begin a sample. Those that were `remember`ed are avoided. */
  begin(text, afterWord) {
    Object.assign(this, { text, afterWord, ids: [], isInMatch: false, rowLogProb: 0 });
  }

  add(id, logProb, nats) {
    this.rowLogProb = lastOf(this.text, 1) === lastOf(pieces[id], 1) ? this.rowLogProb + logProb : 0;
    this.text = lastOf(this.text + this.pieceOf(id), RULES.WINDOW);
    this.ids = [...this.ids.slice(1 - RULES.MATCH_LIMIT), id];
    this.afterWord = tokenizer.words[id];
    this.isInMatch = nats >= RULES.LONG_MATCH_NATS;
  }

  remember(continuation) {
    if (this.temperature) this.earlier = lastOf(this.earlier + continuation + SEPARATOR, RULES.WINDOW);
  }

  pieceOf(id) {
    return (this.afterWord && tokenizer.words[id] ? " " : "") + pieces[id];
  }

  /** Whether the model is in the middle of a word, where `spellingTemperature` applies and no penalty does. */
  isSpelling(logits) {
    if (this.afterWord || this.isInMatch || !startsWithLetter(lastOf(this.text, 1)) || !isInsideWord(this.text))
      return false;
    return tokenizer.byCharacter || startsWithLetter(pieces[argmax(logits)]);
  }

  /** Keep a token that was drawn from `logits`, or `draw` another. Gives the token and its penalty. */
  revise(id, logits, draw, random) {
    const penalized = new Map();
    while (!penalized.has(id)) {
      const nats = this.natsOf(id);
      if (!nats || (this.temperature && random() < Math.exp(-nats / this.temperature))) return [id, nats];
      if (!penalized.size) {
        const isLoop = nats === RULES.ROW_LOOP_NATS || nats === RULES.WORD_LOOP_NATS;
        const least = isLoop ? -Infinity : leastKept(logits, Infinity, RULES.NUCLEUS, 1);
        logits = logits.map((logit, other) => (logit >= least || other === id ? logit : -Infinity));
        if (nats === RULES.ROW_LOOP_NATS) logits[EOS] += RULES.ENDING_NATS;
      }
      logits[id] -= nats;
      penalized.set(id, nats);
      id = draw(logits);
    }
    return [id, penalized.get(id)];
  }

  natsOf(id) {
    const { text, prompt, earlier, isCold, maxCopy } = this;
    const [piece, { byCharacter }] = [this.pieceOf(id), tokenizer];
    const isInside = (byCharacter || startsWithLetter(piece)) && isInsideWord(text || prompt);
    if (!piece || (isInside && !this.isInMatch)) return piece && isCold && !byCharacter ? RULES.STRAY_PIECE_NATS : 0;
    const [before, size] = [[...lastOf(prompt ? text : earlier + text, RULES.LONGEST_MATCH)], lengthOf(piece)];
    const free = size > 1 && text.endsWith(SEPARATOR) ? 0 : Math.max(RULES.FREE_REPEAT - (size >> 1), 1);
    const repeated = isCold ? matchLength(before, piece, text, free) : 0;
    const looping =
      repeated >= RULES.SHORT_LOOP / 2 && !isInside && loopNats(text + piece, this.rowLogProb < RULES.STRAY_ROW);
    if (looping) return looping;
    const copied = copiedLength([...this.ids, id]);
    if (maxCopy && copied >= Math.max(maxCopy - RULES.ROOM_FOR_A_WORD, maxCopy >> 1))
      return RULES.SLOPE * RULES.LONGEST_MATCH;
    if (!isCold) return 0;
    const fromSamples = Math.max(repeated, matchLength(before, piece, earlier, free)) - free;
    const fromPrompt = matchLength(before, piece, prompt, RULES.FREE_FROM_PROMPT) - RULES.FREE_FROM_PROMPT;
    return RULES.SLOPE * Math.max(fromSamples, fromPrompt, copied - size - RULES.FREE_COPY, 0);
  }
}
