// The language model: its network, reading a prompt, `score`, `classify` and `next`. See kinds/language/.

import { call, core, indexesOfLargest, kept, linear, logSumExp, range, recurrent, shapeOf, tensor } from "./core.js";
import { classifierOf } from "./labelling.js";
import { MODEL, labels } from "./model.js";
import { asPrompt, asScored, sequencesOf } from "./preprocessing.js";
import { checked, clean, isBlank, lastOf, oneOf, wholeNumber } from "./text.js";
import { EOS, UNK, makeTokenizer } from "./tokenizers.js";

export const tokenizer = makeTokenizer(MODEL.tokenizer);
export const Ids = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[MODEL.idBytes];
export const LABEL_OPTION = oneOf(null, labels, labels.length ? "one of `labels`" : "left out: this model has none");

const layers = range(MODEL.layers).map((index) => recurrent(`layers.${index}.`, !index && MODEL.inputOffset));
let embedding = tensor("embedding");
if (MODEL.inputOffset) {
  const vectors = embedding.map((value, index) => value + MODEL.inputOffset[index % MODEL.inputOffset.length]);
  embedding = linear("layers.0.input_weight", "layers.0.bias")(vectors);
}
const head = MODEL.tensors.output_weight
  ? [linear("output_weight", "output_bias", true)]
  : [linear("projection_weight", "projection_bias", true), linear("embedding", "output_bias")];
const chain = Uint32Array.from([...layers, ...head], ({ address }) => address);
const keptTensor = (name) => kept(tensor(name));
const labelVectors = keptTensor("label_vectors");
core.set_network(kept(chain), layers.length, chain.length, kept(embedding), labelVectors, MODEL.idBytes, MODEL.sure);
if (MODEL.counts && !MODEL.inputOffset) {
  const [mixer, gains] = [linear("count_weight"), linear("gain_weight", "gain_bias", true)];
  const [text, order] = ["counted_text", "counted_order"].map(keptTensor);
  core.set_counts(mixer.address, gains.address, text, order, ...MODEL.counts);
}
if (MODEL.oldTables) {
  const [ngrams, recall] = MODEL.oldTables.orders.map((orders) => [kept(Int32Array.from(orders)), orders.length]);
  const [keys, entries] = ["ngram_keys", "recall_entries"].map((name) => [keptTensor(name), shapeOf(name)[0]]);
  core.set_ngram_table(...ngrams, ...keys, MODEL.oldTables.slots, keptTensor("ngram_vectors"));
  core.set_recall_table(...recall, ...entries, keptTensor("recall_vectors"), keptTensor("recall_bias"));
}

/** The state after one more token, with the next one's `logProbs`. `damped` lacks `damping` of the cache's boost. */
export function advance(state, id, damping = 0) {
  const earlier = id === EOS && !MODEL.carried ? 0 : Math.min(state.context.length, MODEL.context - 1);
  const context = new Ids(earlier + 1);
  if (earlier) context.set(state.context.subarray(state.context.length - earlier));
  context[earlier] = id;
  // One array holds all three, because making an array takes nearly as long as a small model's step.
  const size = state.units.length;
  const end = size + tokenizer.texts.length;
  const all = new Float32Array(damping ? 2 * end - size : end);
  all.set(state.units);
  call(core.step, context, context.length, state.label, all, size, damping);
  const damped = damping ? all.subarray(end) : null;
  return { label: state.label, context, units: all.subarray(0, size), logProbs: all.subarray(size, end), damped };
}

/** After reading `token` in the states `before`, one for each label. A weight is log P(label, text). See prefill.py. */
export class Position {
  constructor(before, token, logWeights) {
    Object.assign(this, { before, token, logWeights, logProb: logSumExp(logWeights) });
  }

  get states() {
    return (this.predicted ??= this.before.map((state) => advance(state, this.token)));
  }

  after(token) {
    const logWeights = this.logWeights.map((weight, row) => weight + this.states[row].logProbs[token]);
    return new Position(this.states, token, logWeights);
  }

  read(tokens) {
    return tokens.reduce((position, { id }) => position.after(id), this);
  }

  shifted(nats) {
    const logWeights = this.logWeights.map((weight) => weight + nats);
    return new Position(this.before, this.token, logWeights);
  }

  /** The probability of the text and then each token, over that of `given`. */
  nextProbs(given = 0) {
    const probs = new Float64Array(tokenizer.texts.length);
    this.states.forEach(({ logProbs }, row) => {
      for (let id = 0; id < probs.length; id++) probs[id] += Math.exp(this.logWeights[row] - given + logProbs[id]);
    });
    return probs;
  }
}

/** The start of a sequence. Only a model trained with --carry uses the `finished` ones before it. */
export function startOf(label, finished = []) {
  const rows = label === null && labels.length ? range(labels.length) : [Math.max(0, labels.indexOf(label))];
  const units = new Float32Array(layers.length * layers[0].stateSize);
  const states = rows.map((row) => ({ label: row, context: new Ids(), units }));
  const start = new Position(states, EOS, rows.length > 1 ? MODEL.labelLogShares : [0]);
  return MODEL.carry ? start.read(finished.flatMap((text) => [...tokenizer.encode(text), { id: EOS }])) : start;
}

const unknownIn = (tokens) => tokens.map(({ unknown }) => unknown).filter(Boolean);
const spellingOf = (tokens) => unknownIn(tokens).reduce((sum, text) => sum + tokenizer.spell(text), 0);

function endsInWord(tokens) {
  const { id, unknown } = tokens.at(-1) ?? { id: EOS };
  return unknown ? tokenizer.isWord(unknown) : tokenizer.words[id];
}

/** For each label, log P(label, text) of a clean text, its end included. */
function labelLogProbs(text, label = null) {
  const tokens = tokenizer.encode(asScored(text));
  const [{ states, logWeights }, spelling] = [startOf(label).read(tokens), spellingOf(tokens)];
  return states.map(
    ({ logProbs }, row) => logWeights[row] + spelling + logSumExp(MODEL.endings.map((id) => logProbs[id])),
  );
}

export function score(text, options, mapped) {
  // `texts.map(score)` passes an index and the array, which are no options.
  const { label } = checked(mapped ? {} : options, { label: LABEL_OPTION });
  return logSumExp(labelLogProbs(clean(text), label));
}

export const classify = classifierOf(labelLogProbs, (character) => tokenizer.alphabet.has(character));

export function next(text = "", options) {
  const { k, label } = checked(options, { k: wholeNumber(10, 0), label: LABEL_OPTION });
  const finished = sequencesOf(asPrompt(text));
  const last = finished.pop();
  // A last space may be left to be the start of the next token.
  let tokens = tokenizer.encode(last);
  let isSpaced = tokenizer.pretokenized && /[^\n]$/.test(last) && isBlank(last.at(-1));
  if (!tokenizer.pretokenized && !tokenizer.byCharacter && last.endsWith(" ")) {
    const shorter = tokenizer.encode(last.slice(0, -1));
    if (shorter.length < tokens.length) [tokens, isSpaced] = [shorter, true];
  }
  const [all, afterWord] = [range(tokenizer.texts.length), endsInWord(tokens)];
  const spaced = all.filter((id) => isSpaced && (tokenizer.texts[id][0] === " " || (afterWord && tokenizer.words[id])));
  const [possible, position] = [spaced.length ? spaced : all, startOf(label, finished).read(tokens)];
  const byId = position.nextProbs(position.logProb);
  const probs = possible.map((id) => byId[id]);
  const total = probs.reduce((sum, prob) => sum + prob);
  return indexesOfLargest(probs, k || Infinity, -1).map((at) => ({
    token: tokenizer.label(possible[at]),
    prob: probs[at] / total,
  }));
}

/** A prompt may stop inside a token, so every way to finish its last token is weighed. See token_healing.py. */
export class Prompt {
  constructor(text) {
    this.text = asPrompt(text);
    this.finished = sequencesOf(this.text);
    let last = (this.open = this.finished.pop());
    if (tokenizer.pretokenized) {
      const endsInSpace = isBlank(last.slice(-1)) && !isBlank(last.split("\n").at(-1));
      last = tokenizer.canonical(last) + (endsInSpace ? " " : "");
    }
    const characters = [...last];
    this.whole = tokenizer.encode(last);
    this.splits = tokenizer.byCharacter ? [] : unfinishedSplits(characters);
    // The space after a word model's last word is the implied one, so a word must follow it.
    if (this.splits.length && isImpliedSpace(characters, characters.length - 1)) return;
    this.splits.unshift({ context: this.whole, afterWord: endsInWord(this.whole) && lastOf(last, 1) !== " " });
  }

  /** Each healing's `position` given the prompt, the `text` that it adds, and whether it leaves off `afterWord`. */
  healings(label) {
    const contexts = this.splits.map(({ context }) => context);
    const differing = contexts[0].findIndex(({ id }, at) => contexts.some((context) => context[at]?.id !== id));
    const shared = differing < 0 ? contexts[0].length : differing;
    const fork = startOf(label, this.finished).read(contexts[0].slice(0, shared));
    const healings = this.splits.flatMap(({ context, finishes, afterWord }) => {
      const position = fork.read(context.slice(shared)).shifted(spellingOf(context));
      if (!finishes) return [{ position, text: "", afterWord }];
      return finishes.map(({ id, text }) => ({ position: position.after(id), text, afterWord: tokenizer.words[id] }));
    });
    const total = logSumExp(healings.map(({ position }) => position.logProb));
    return healings.map((healing) => ({ ...healing, position: healing.position.shifted(-total) }));
  }
}

const isImpliedSpace = (characters, at) =>
  at > 0 && characters[at] === " " && !isBlank(characters[at - 1]) && tokenizer.isWord(characters[at - 1]);

/** The tokens that begin with `start` and are longer, with what each adds. */
function tokensExtending(start) {
  const found = [];
  tokenizer.texts.forEach((text, id) => {
    if (id > UNK && text.length > start.length && text.startsWith(start))
      found.push({ id, text: text.slice(start.length) });
  });
  return found;
}

/** Each cut from which one token can extend past the end of the text. */
function unfinishedSplits(characters) {
  const splits = [];
  for (let cut = Math.max(0, characters.length - MODEL.healing.LONGEST_OVERLAP); cut < characters.length; cut++) {
    if (isImpliedSpace(characters, cut - 1)) continue; // that word is found one character earlier, with its space
    const rest = characters.slice(cut).join("");
    let finishes = tokensExtending(rest);
    const afterSpace = isImpliedSpace(characters, cut) ? tokensExtending(rest.slice(1)) : [];
    if (!finishes.length && !afterSpace.length) continue;
    const context = tokenizer.encode(characters.slice(0, cut).join(""));
    const isWord = ({ id }) => tokenizer.words[id];
    if (endsInWord(context)) finishes = [...finishes.filter((each) => !isWord(each)), ...afterSpace.filter(isWord)];
    if (finishes.length) splits.push({ context, finishes });
  }
  return splits;
}

/** The prompt's distinct unknown parts, except an ending that a known token can complete. */
export function unknown(text) {
  const prompt = new Prompt(text);
  if (tokenizer.hasBytes) return [...new Set(prompt.text)].filter((each) => !tokenizer.alphabet.has(each));
  const choices = [prompt.whole, ...prompt.splits.map(({ context }) => context)].map(unknownIn);
  const fewest = choices.reduce((one, other) => (other.length < one.length ? other : one));
  return [...new Set([...unknownIn(prompt.finished.flatMap(tokenizer.encode)), ...fewest])];
}
