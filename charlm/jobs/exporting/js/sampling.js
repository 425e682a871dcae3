// `stream` and `sample`, as in kinds/language/sampling.py and rejection.py.

import { call, core, largest, logSumExp, range, tensor } from "./core.js";
import { LABEL_OPTION, Prompt, advance, tokenizer } from "./language.js";
import { MODEL, labels } from "./model.js";
import { SEPARATOR, sequencesOf } from "./preprocessing.js";
import { corpusHolds, leastKept, penaltyFor } from "./repetition.js";
import { checked, clean, firstOf, flag, folded, isBlank, lastOf, lengthOf, trimmed, wholeNumber } from "./text.js";
import { EOS } from "./tokenizers.js";

const { FRUITLESS_DRAWS, FRUITLESS_CHARACTERS, DEAD_ENDS, NO_TOKEN } = MODEL.sampling;
const TOKENS_A_PIECE = 16;
// Samples often begin alike, so a request keeps the states after their first tokens, up to this many bytes in all.
const [SHARED_TOKENS, SHARED_BYTES] = [5, 2 ** 25];
const isText = (value) => typeof value === "string";
const SAMPLE_OPTIONS = {
  temperature: [1, (value) => Number.isFinite(value) && value >= 0, "a number from 0 up"],
  topK: wholeNumber(Infinity, 1),
  topP: [1, (value) => Number.isFinite(value) && value > 0 && value <= 1, "a number above 0, and at most 1"],
  prompt: ["", isText, "a string"],
  label: LABEL_OPTION,
  maxLength: wholeNumber(null, 1, MODEL.limits.SEQUENCE_CHARACTERS),
  length: wholeNumber(0, 1, MODEL.limits.SEQUENCE_CHARACTERS),
  novel: flag(),
  exclude: [[], (value) => Array.isArray(value) && value.every(isText), "an array of strings"],
  exact: flag(),
  maxCopy: wholeNumber(0, 2, 1000),
  seed: wholeNumber(null, 0),
};
const fingerprints = tensor("fingerprints");

export function sample(n, options) {
  const texts = [];
  let whole = "";
  for (const { text, done } of stream(n, options)) {
    whole += text;
    if (!done) continue;
    texts.push(whole);
    whole = "";
  }
  return texts;
}

export function stream(n, options) {
  const settings = { ...checked({ n }, { n: wholeNumber(1, 0) }), ...checked(options, SAMPLE_OPTIONS) };
  settings.maxLength ??= MODEL.info.maxLength + settings.length;
  if (settings.length > settings.maxLength) throw new RangeError("length is over maxLength. Change one.");
  if (settings.novel && !fingerprints)
    throw new RangeError("novel needs fingerprints, and this model was trained with --no-fingerprints.");
  if (settings.maxCopy && !MODEL.hasIndex)
    throw new RangeError("maxCopy needs the n-gram index. Export the model with --with-corpus.");
  return samples(settings, new Prompt(settings.prompt));
}

function* samples(settings, prompt) {
  const { temperature, length, maxCopy, novel, exact } = settings;
  const rules = new RejectionRules(settings, prompt);
  if (rules.excludes(prompt.text)) return;
  const sampler = new Sampler(settings, prompt);
  // Rejection cannot work on text that is long or always the same. There a token that breaks a rule is refused.
  let isMasked = (length && novel) || (maxCopy && !MODEL.info.isList) || (rules.restricts && (length || !temperature));
  let [written, fruitlessDraws, fruitlessCharacters, deadEnds] = [0, 0, 0, 0];
  while (written < settings.n) {
    const draft = yield* sampler.one(isMasked && rules.mask(), novel || rules.restricts);
    if (draft && (draft.added || exact) && rules.admits(draft.added)) {
      const { added, given, finish, label } = draft;
      yield { text: (prompt.text + added).slice(given), done: true, finish, label };
      sampler.penalty?.remember(added);
      [written, fruitlessDraws, fruitlessCharacters, deadEnds] = [written + 1, 0, 0, 0];
      continue;
    }
    yield { text: "", done: false };
    if (!draft && (++deadEnds >= DEAD_ENDS || !temperature)) return;
    fruitlessCharacters += 1 + lengthOf(draft?.added ?? "");
    if (++fruitlessDraws < FRUITLESS_DRAWS && fruitlessCharacters < FRUITLESS_CHARACTERS && temperature) continue;
    if (isMasked || !rules.restricts) return;
    [isMasked, fruitlessDraws, fruitlessCharacters] = [true, 0, 0];
  }
}

class Sampler {
  constructor(settings, prompt) {
    const seed = settings.seed ?? Math.floor(Math.random() * 2 ** 53);
    let drawn = 0;
    Object.assign(this, { settings, prompt, healings: prompt.healings(settings.label) });
    Object.assign(this, { penalty: penaltyFor(settings, prompt.text), shared: new Map(), room: SHARED_BYTES });
    this.logits = new Float32Array(tokenizer.texts.length);
    this.random = () => core.uniform(seed, ++drawn);
    // For each label, the healings' logits. Unless `exact`, they are conditioned on the text going on.
    const [{ position, text }] = this.healings;
    this.byHealing = position.logWeights.map((_, row) => {
      const logits = Float32Array.from(this.healings, (healing) => healing.position.logWeights[row]);
      if (!settings.exact && !text) logits[0] += logSumExp(position.states[row].logProbs.subarray(EOS + 1));
      return logits;
    });
    this.byLabel = Float32Array.from(this.byHealing, logSumExp);
  }

  /** `advance`, whose result is remembered if it `isEarly` in a sample and there is room. */
  stateAfter(state, id, isEarly) {
    const known = this.shared.get(state)?.get(id);
    const after = known ?? advance(state, id, this.penalty?.damping);
    if (known || !isEarly || (this.room -= after.units.buffer.byteLength + after.context.byteLength) < 0) return after;
    this.shared.set(state, (this.shared.get(state) ?? new Map()).set(id, after));
    return after;
  }

  /** Temperature, then top-k, then top-p. An index that is not accepted gets -Infinity, and another is drawn. */
  choose(logits, temperature, accepts) {
    const { topK, topP } = this.settings;
    while (!accepts || largest(logits) > -Infinity) {
      const least = temperature && (topK < Infinity || topP < 1) ? leastKept(logits, topK, topP, temperature) : null;
      const kept = least === null ? logits : logits.map((logit) => (logit >= least ? logit : -Infinity));
      const index = call(core.draw, kept, kept.length, temperature, this.random());
      if (!accepts || accepts(index)) return index;
      logits[index] = -Infinity;
    }
    return NO_TOKEN;
  }

  /** The token after `state`, or NO_TOKEN if none is accepted. */
  nextToken(state, mayEnd, accepts) {
    const { penalty, settings, logits } = this;
    logits.set(state.damped ?? state.logProbs);
    const isSpelling = penalty?.isSpelling(logits);
    const temperature = isSpelling ? penalty.spellingTemperature : settings.temperature;
    for (const id of MODEL.banned) logits[id] = -Infinity;
    if (!mayEnd) logits[EOS] = -Infinity;
    let id = this.choose(logits, temperature);
    let nats = 0;
    if (penalty && !isSpelling)
      [id, nats] = penalty.revise(id, logits, (left) => this.choose(left, temperature), this.random);
    if (accepts && !accepts(id)) {
      logits[id] = -Infinity;
      id = this.choose(logits, temperature, accepts);
    }
    if (id !== NO_TOKEN) penalty?.add(id, state.logProbs[id], nats);
    return id;
  }

  /** Draw what is `added` to the prompt, or null at a dead end. Unless `isHeld`, its start is `given` in pieces. */
  *one(mask, isHeld) {
    const { temperature, maxLength, length, exact } = this.settings;
    const row = call(core.draw, this.byLabel, this.byLabel.length, temperature ? 1 : 0, this.random());
    const opens = mask && ((index) => mask.adds(this.healings[index].text));
    const healing = this.healings[this.choose(this.byHealing[row].slice(), temperature, opens)];
    if (!healing) return null;
    let [state, id, decoded] = [healing.position.before[row], healing.position.token, healing];
    let [added, size, given, piece] = [healing.text, lengthOf(healing.text), 0, this.prompt.text + healing.text];
    let [mustGoOn, finish] = [!exact && isBlank(added), "length"];
    const accepts =
      mask && ((id) => (id === EOS ? mask.ends(size) : mask.adds(tokenizer.decodeNext(decoded, id).text)));
    this.penalty?.begin(added, healing.afterWord);
    // Bytes that make no character take no room, so the tokens are counted too.
    for (let tokens = 1; size < maxLength && tokens <= 4 * maxLength + 16; tokens++) {
      if (tokens % TOKENS_A_PIECE === 0) {
        const text = isHeld || !size ? "" : piece;
        [given, piece] = [given + text.length, piece.slice(text.length)];
        yield { text, done: false };
      }
      state = this.stateAfter(state, id, tokens <= SHARED_TOKENS);
      id = this.nextToken(state, !(mustGoOn || (length && id === EOS)), accepts);
      if (id === NO_TOKEN) return null;
      if (id === EOS && size >= length) {
        finish = "eos";
        break;
      }
      decoded = tokenizer.decodeNext(decoded, id);
      const text = id === EOS ? SEPARATOR : decoded.text;
      added += text;
      piece += text;
      size += lengthOf(text);
      mustGoOn &&= Boolean(tokenizer.texts[id]) && isBlank(tokenizer.texts[id]);
    }
    if (size > maxLength) added = firstOf(added, maxLength);
    return { added, given, finish, label: labels[state.label] ?? null };
  }
}

/** What a sample must not be: `novel`, `exclude` and `maxCopy`. */
class RejectionRules {
  constructor(settings, prompt) {
    this.excluded = new Set(settings.exclude.map((entry) => folded(trimmed(clean(entry)))).filter(Boolean));
    this.lengths = [...new Set(Array.from(this.excluded, (entry) => entry.length))];
    this.restricts = Boolean(this.excluded.size || settings.maxCopy);
    Object.assign(this, { settings, prompt, given: new Set() });
  }

  excludes(text) {
    const plain = this.excluded.size ? folded(text) : "";
    const hasPhraseAt = (start) => this.lengths.some((length) => this.excluded.has(plain.slice(start, start + length)));
    return range(plain.length).some(hasPhraseAt);
  }

  /** Whether `added` may follow a text that is allowed itself. */
  allows(before, added) {
    if (this.excludes(before + added)) return false;
    const size = this.settings.maxCopy;
    const copies = (character) => lengthOf((before = lastOf(before + character, size))) === size && corpusHolds(before);
    return !size || ![...added].some(copies);
  }

  /** The fingerprints are a Bloom filter: they may mistake a new text for a copy, never a copy for new. */
  isCopy(text) {
    const [bytes, hashes] = [new TextEncoder().encode(tokenizer.canonical(clean(text))), new Uint32Array(4)];
    call(core.blake2b, bytes, bytes.length, hashes);
    return hashes.every((hash) => fingerprints[(hash >>> 3) % fingerprints.length] & (1 << (hash & 7)));
  }

  /** Whether to give a sample. Under `novel` it admits each only once. */
  admits(added) {
    if (this.restricts && !this.allows(this.prompt.text, added)) return false;
    if (!this.settings.novel) return true;
    const text = this.prompt.open + added;
    const sequence = tokenizer.canonical(clean(text));
    const isCopy = (this.settings.length ? sequencesOf(text) : [text]).some((each) => this.isCopy(each));
    if (!sequence || isCopy || this.given.has(sequence)) return false;
    this.given.add(sequence);
    return true;
  }

  /** Follows one sample. Each of its functions takes a step, and says yes, only if the step breaks no rule. */
  mask() {
    const { length, novel, maxCopy } = this.settings;
    const [reach, sequences] = [Math.max(1, maxCopy, largest(this.lengths)), new Set()];
    let [recent, sequence] = [lastOf(this.prompt.text, reach), this.prompt.open];
    const adds = (text) => {
      if (!this.allows(recent, text)) return false;
      [recent, sequence] = [lastOf(recent + text, reach), sequence + text];
      return true;
    };
    const ends = (written) => {
      const finished = sequence;
      if (length && novel && (sequences.has(finished) || this.isCopy(finished))) return false;
      if (written < length && !adds(SEPARATOR)) return false;
      sequences.add(finished);
      sequence = "";
      return true;
    };
    return { adds, ends };
  }
}
