// Sampling and scoring.

// Sampling gives up when this many draws in a row, or this much text, brought nothing that may be given.
const FRUITLESS_DRAWS = 2000;
const FRUITLESS_CHARACTERS = 200_000;
// Samples often begin alike, so a call keeps the states of their first tokens, up to this many numbers in all.
const SHARED_TOKENS = 4;
const SHARED_NUMBERS = 4_000_000;

const isCount = (value) => Number.isInteger(value) && value >= 1;
const isText = (value) => typeof value === "string";

// Each option's default, its test, and what the test asks for.
const SAMPLE_OPTIONS = {
  temperature: [1, (value) => Number.isFinite(value) && value >= 0, "a number from 0 up"],
  topK: [Infinity, isCount, "a whole number from 1 up"],
  topP: [1, (value) => Number.isFinite(value) && value > 0 && value <= 1, "a number above 0, and at most 1"],
  prompt: ["", isText, "a string"],
  label: [null, (value) => labels.includes(value), "one of `labels`"],
  maxLength: [MODEL.maxLength, isCount, "a whole number from 1 up"],
  novel: [false, (value) => typeof value === "boolean", "true or false"],
  exclude: [[], (value) => Array.isArray(value) && value.every(isText), "an array of strings"],
  seed: [null, (value) => Number.isSafeInteger(value) && value >= 0, "a whole number from 0 up"],
};

/** @type {readonly string[]} The model's labels. It is empty for a model without any. */
const labels = Object.freeze(MODEL.labels.map(([name]) => name));

/**
 * Write `n` new texts. There are fewer when `novel` or `exclude` leaves no more to be found.
 * @param {number} [n]
 * @param {{temperature?: number, topK?: number, topP?: number, prompt?: string, label?: string, maxLength?: number,
 *   novel?: boolean, exclude?: readonly string[], seed?: number}} [options]
 * @returns {string[]}
 */
function sample(n = 1, options = {}) {
  if (n !== 0 && !isCount(n)) throw new RangeError("n must be a whole number from 0 up.");
  const settings = checked(options);
  if (settings.novel && !fingerprints) {
    throw new RangeError("novel needs fingerprints, and this model was trained with --no-fingerprints.");
  }
  const prompt = cleanPrompt(settings.prompt);
  const openings = choicesOfLabel(settings.label).map((choice) => opening(prompt, choice));
  const labelLogProbs = openings.map(({ logProb }) => logProb);
  const random = uniforms(settings.seed ?? Math.floor(Math.random() * 2 ** 53));
  const admit = admission(settings);
  const advanceShared = sharedAdvance();

  const texts = [];
  let fruitlessDraws = 0;
  let fruitlessCharacters = 0;
  while (texts.length < n && fruitlessDraws < FRUITLESS_DRAWS && fruitlessCharacters < FRUITLESS_CHARACTERS) {
    const added = continuation(openings[draw(labelLogProbs, 1, random())], settings, random, advanceShared);
    if (admit(prompt + added)) {
      texts.push(prompt + added);
      fruitlessDraws = fruitlessCharacters = 0;
    } else {
      fruitlessDraws += 1;
      fruitlessCharacters += added.length;
    }
  }
  return texts;
}

/**
 * The natural log of the text's probability, its end included. Without a label it is the mixture of all labels.
 * @param {string} text
 * @param {{label?: string}} [options]
 * @returns {number}
 */
function score(text, options = {}) {
  const tokens = tokenizer.encode(scoredText(text));
  const byLabel = choicesOfLabel(checked(options).label).map((choice) => {
    const { state, logProb } = read(tokens, choice);
    return logProb + logSumExp(MODEL.endings.map((id) => state.logProbs[id]));
  });
  return logSumExp(byLabel);
}

function checked(options) {
  const unknown = Object.keys(options).find((name) => !Object.hasOwn(SAMPLE_OPTIONS, name));
  if (unknown) throw new TypeError(`There is no option ${unknown}. There are ${Object.keys(SAMPLE_OPTIONS).join(", ")}.`);
  const settings = {};
  for (const [name, [usual, isValid, wanted]] of Object.entries(SAMPLE_OPTIONS)) {
    if (options[name] != null && !isValid(options[name])) throw new RangeError(`${name} must be ${wanted}.`);
    settings[name] = options[name] ?? usual;
  }
  return settings;
}

/** The labels that a text may have, each with the log of its share. */
function choicesOfLabel(label) {
  if (label !== null || !labels.length) return [{ label: labels.indexOf(label), logShare: 0 }];
  const total = MODEL.labels.reduce((sum, [, count]) => sum + count, 0);
  return MODEL.labels.map(([, count], index) => ({ label: index, logShare: Math.log(count / total) }));
}

function read(tokens, { label, logShare }) {
  let state = advance(startState(label), EOS);
  let logProb = logShare;
  for (const { id, spelling } of tokens) {
    logProb += state.logProbs[id] + spelling;
    state = advance(state, id);
  }
  return { state, logProb };
}

/** Where samples start. A prompt may stop inside a token, so its last one is `pending`: the first draw must cover it. */
function opening(prompt, choice) {
  const tokens = tokenizer.encode(prompt);
  // Between fields a space is no token, but it tells that a word must follow.
  const endsInSpace = MODEL.tokenizer.pretokenized && tokens.at(-1)?.isWord && SPACE.test(prompt.at(-1));
  const pending = endsInSpace ? " " : (tokens.at(-1)?.bytes ?? "");
  const before = endsInSpace ? tokens : tokens.slice(0, -1);
  const afterWord = before.at(-1)?.isWord;
  const covers = tokenizer.pieces.map((_, id) => !bans[id] && surfaceOf(id, afterWord).startsWith(pending));
  if (!pending || !covers.includes(true)) {
    const { state, logProb } = read(tokens, choice);
    return { state, logProb, pending: "", afterWord: tokens.at(-1)?.isWord };
  }
  const { state, logProb } = read(before, choice);
  const logProbs = state.logProbs.map((value, id) => (covers[id] ? value : -Infinity));
  return { state: { ...state, logProbs }, logProb: logProb + logSumExp(logProbs), pending, afterWord };
}

const bans = new Float32Array(tokenizer.pieces.length);
for (const id of MODEL.banned) bans[id] = -Infinity;

/** `advance`, remembering its results for as long as there is room. */
function sharedAdvance() {
  const known = new Map();
  let room = SHARED_NUMBERS;
  return (state, id) => {
    const kept = known.get(state)?.get(id);
    if (kept) return kept;
    const made = advance(state, id);
    if (room < 0) return made;
    known.set(state, (known.get(state) ?? new Map()).set(id, made));
    room -= made.logProbs.length + made.context.length + 2 * HIDDEN * layers.length;
    return made;
  };
}

function continuation({ state, pending, afterWord }, settings, random, advanceShared) {
  const decoder = new TextDecoder();
  const characters = [];
  // Bytes that make no character are dropped, so the tokens are counted too.
  for (let tokens = 0; characters.length < settings.maxLength && tokens < 4 * settings.maxLength + 16; tokens++) {
    const id = choose(state.logProbs.map((value, id) => value + bans[id]), settings, random());
    if (id === EOS) break;
    const bytes = surfaceOf(id, afterWord).slice(tokens ? 0 : pending.length);
    characters.push(...decoder.decode(arrayOf(bytes), { stream: true }).replaceAll("\ufffd", ""));
    afterWord = wordIds[id];
    state = tokens < SHARED_TOKENS ? advanceShared(state, id) : advance(state, id);
  }
  return characters.slice(0, settings.maxLength).join("");
}

/** Temperature, then top-k, then top-p. Ties are kept. */
function choose(logProbs, { temperature, topK, topP }, uniform) {
  if (temperature === 0) return logProbs.indexOf(largest(logProbs));
  if (topK === Infinity && topP === 1) return draw(logProbs, temperature, uniform);
  const likeliest = logProbs.slice().sort().reverse().slice(0, topK);
  const least = likeliest[topP === 1 ? likeliest.length - 1 : draw(likeliest, temperature, topP)];
  return draw(logProbs.map((value) => (value >= least ? value : -Infinity)), temperature, uniform);
}

/** The first entry at which the running probability reaches `share`. */
function draw(logProbs, temperature, share) {
  const peak = largest(logProbs);
  const running = new Float64Array(logProbs.length);
  let total = 0;
  for (let id = 0; id < running.length; id++) running[id] = total += Math.exp((logProbs[id] - peak) / temperature);
  return running.findIndex((sum) => sum > 0 && sum >= share * total);
}

/** A function that tells whether to give a text. Under `novel` it admits each only once. */
function admission({ novel, exclude }) {
  const folded = (text) => text.toLowerCase().toUpperCase().toLowerCase().replaceAll("ς", "σ").normalize("NFC");
  const excluded = new Set(exclude.map((entry) => folded(entry.trim())).filter(Boolean));
  const lengths = [...new Set(Array.from(excluded, (entry) => entry.length))];
  const holdsExcluded = (text) =>
    lengths.some((length) => text.split("").some((_, start) => excluded.has(text.slice(start, start + length))));
  const seen = new Set();
  return (text) => {
    if (excluded.size && holdsExcluded(folded(text))) return false;
    if (!novel) return true;
    const sequence = textOf(tokenizer.encode(cleanText(text)).map(({ bytes }) => bytes).join(""));
    if (!sequence || seen.has(sequence) || isInCorpus(sequence)) return false;
    seen.add(sequence);
    return true;
  };
}

/** Numbers in [0, 1) that follow from the seed alone, by SplitMix64. */
function uniforms(seed) {
  let state = BigInt(seed);
  return () => {
    state = BigInt.asUintN(64, state + 0x9e3779b97f4a7c15n);
    let bits = BigInt.asUintN(64, (state ^ (state >> 30n)) * 0xbf58476d1ce4e5b9n);
    bits = BigInt.asUintN(64, (bits ^ (bits >> 27n)) * 0x94d049bb133111ebn);
    return Number((bits ^ (bits >> 31n)) >> 11n) / 2 ** 53;
  };
}
