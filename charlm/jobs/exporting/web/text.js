// From text to token ids and back.

const EOS = 0;
const UNK = 1;

// A token may hold part of a character, so pieces are byte strings: one code unit for each byte of UTF-8.
const utf8Of = (text) => new TextEncoder().encode(text);
const bytesOf = (text) => Array.from(utf8Of(text), (byte) => String.fromCharCode(byte)).join("");
const fromBase64 = (text) => arrayOf(atob(text));
const textOf = (bytes) => new TextDecoder().decode(arrayOf(bytes));

function arrayOf(bytes) {
  const array = new Uint8Array(bytes.length);
  for (let index = 0; index < array.length; index++) array[index] = bytes.charCodeAt(index);
  return array;
}

const SPACE = /[\p{White_Space}\x1c-\x1f]/u;
const UNSPACED = /[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff00-\uff9f\u{20000}-\u{3ffff}]/u;
const HANGUL = /[\u1100-\u11ff\u3130-\u318f\uac00-\ud7af]/;
const BROKEN_WORD = /[^\p{White_Space}\x1c-\x1f-](-|--|[\u00ad\u2010\u2013\u2014])$/u;
const INDENT = String.raw`(?:(?!\n)${SPACE.source})*`;
const LETTERS = String.raw`([\p{L}\p{Nl}\p{No}]+)`;
const WRAP = new RegExp(String.raw`([^\n])\n(?!\n)${INDENT}`, "gu");
const SPLIT_WORD = new RegExp(String.raw`(?<![\p{L}\p{N}_])${LETTERS}([-\u00ad\u2010])\n${INDENT}(?=${LETTERS})`, "gu");
const HYPHENATED = new RegExp(String.raw`(?<![\p{L}\p{N}_])${LETTERS}[-\u2010](?=${LETTERS})`, "gu");
const STRIP = MODEL.strip && new RegExp(MODEL.strip, "gu");

function trimmed(text) {
  let end = text.length;
  while (end > 0 && SPACE.test(text[end - 1])) end--;
  return text.slice(0, end);
}

/** Text in the standard form. The last line keeps its trailing whitespace. */
function standard(text) {
  if (typeof text !== "string") throw new TypeError(`Expected text, not ${typeof text}.`);
  if (/\p{Surrogate}/u.test(text)) throw new RangeError("The text is not valid Unicode: it has half of a surrogate pair.");
  const lines = text.replace(/\r\n?/g, "\n").replaceAll("\ufeff", "").normalize("NFC").split("\n");
  return [...lines.slice(0, -1).map(trimmed), lines.at(-1)].join("\n");
}

/** The form in which the model reads a prompt. */
function cleanPrompt(text) {
  return MODEL.unwrap ? standard(text).replace(WRAP, unwrapped) : standard(text);
}

const cleanText = (text) => trimmed(cleanPrompt(text));

/** The form in which the model reads a whole sequence. */
function scoredText(text) {
  const rest = stripped(trimmed(standard(text)));
  return cleanText(MODEL.dehyphenate ? dehyphenated(rest) : rest);
}

function stripped(text) {
  const rest = STRIP ? text.replace(STRIP, "") : text;
  if (rest === text) return text;
  const clean = trimmed(standard(rest)).replace(/^\n+/, "");
  // An emptied line must not cut a paragraph in two.
  return text.includes("\n\n") ? clean : clean.replace(/\n\n+/g, "\n");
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

/** The log probability of a character outside `alphabet`: that of its page of 256, then of any new one on it. */
function newCharacters(alphabet) {
  const PAGES = 0x1100;
  const PRIOR = 0.01;
  const known = new Uint16Array(PAGES);
  for (const character of alphabet) known[character.codePointAt(0) >> 8]++;
  const total = known.reduce((sum, count) => sum + (count < 256 ? count + PRIOR : 0), 0);
  return (character) => {
    const count = known[character.codePointAt(0) >> 8];
    return Math.log((count + PRIOR) / total / (256 - count));
  };
}

/** The log probability of an unknown word, under an n-gram model of the letters in the vocabulary's words. */
function newWords({ tokens, spelling, unlisted_letters: unlisted, spelling_order: order }) {
  const DISCOUNT = 0.9;
  const unigrams = new Map(spelling);
  const letters = [...unigrams.keys()].filter(Boolean);
  const escapes = 1 + unlisted + letters.filter((letter) => unigrams.get(letter) === 1).length;
  unigrams.set("", unigrams.get("") + 1); // the end of a word
  const total = [...unigrams.values()].reduce((sum, count) => sum + count, escapes);
  const newCharacter = newCharacters(letters);

  // Each letter and then the end, with the contexts before it, the shortest first.
  const stepsOf = (word) =>
    [...word, ""].map((letter, place, all) => {
      const before = ["\n", ...all.slice(Math.max(0, place - order), place)].reverse().slice(0, order - 1);
      let context = "";
      return [letter, before.map((earlier) => (context = earlier + context))];
    });
  let followers;
  function count() {
    followers = new Map();
    for (const [letter, contexts] of tokens.flatMap(stepsOf)) {
      for (const context of contexts) {
        const seen = followers.get(context) ?? { counts: new Map(), total: 0 };
        seen.counts.set(letter, (seen.counts.get(letter) ?? 0) + 1);
        seen.total++;
        followers.set(context, seen);
      }
    }
  }
  function probOf([letter, contexts]) {
    let prob = (unigrams.get(letter) ?? escapes * Math.exp(newCharacter(letter))) / total;
    for (const { counts, total } of contexts.map((context) => followers.get(context)).filter(Boolean)) {
      prob = (Math.max((counts.get(letter) ?? 0) - DISCOUNT, 0) + DISCOUNT * counts.size * prob) / total;
    }
    return prob;
  }
  return (word) => {
    if (!followers) count();
    return stepsOf(word).reduce((sum, step) => sum + Math.log(probOf(step)), -Math.log1p(-probOf(stepsOf("")[0])));
  };
}

/** The cut of a run of punctuation with the fewest unknown characters, then the least cost, then the shortest first parts. */
function cutRun(characters, ids, costs) {
  const lengthGap = (one, other) => one.parts.map((part, index) => part.length - other.parts[index]?.length).find(Boolean);
  const byMerit = (one, other) => one.unknown - other.unknown || one.cost - other.cost || lengthGap(one, other);
  const best = [{ unknown: 0, cost: 0, parts: [] }];
  characters.forEach((character, last) => {
    const cuts = [{ ...best[last], unknown: best[last].unknown + 1, parts: [...best[last].parts, character] }];
    for (let start = last, part = character; start >= 0; part = characters[--start] + part) {
      const { unknown, cost, parts } = best[start];
      if (ids.has(part)) cuts.push({ unknown, cost: cost + costs.get(ids.get(part)), parts: [...parts, part] });
    }
    best.push(cuts.sort(byMerit)[0]);
  });
  const joined = [];
  best.at(-1).parts.forEach((part, index, parts) => {
    if (index && !ids.has(part) && !ids.has(parts[index - 1])) joined[joined.length - 1] += part;
    else joined.push(part);
  });
  return joined;
}

/** A long line in parts of at most `longest` characters, cut before a space where there is one. */
function chunksOf(line, longest) {
  const characters = [...line];
  const chunks = [];
  for (let start = 0, end; start < characters.length; start = end) {
    end = start + longest;
    const space = end < characters.length ? characters.lastIndexOf(" ", end - 1) : 0;
    if (space > start) end = space;
    chunks.push(characters.slice(start, end));
  }
  return chunks;
}

const idsOf = (tokens) => new Map(tokens.map((token, index) => [token, index + 2]));
const withSpecials = (pieces) => ["", "<UNK>", ...pieces];

// Each tokenizer has its `pieces`, `isWord` where two words imply a space, and `encode`. That gives each token's `id`,
// the `bytes` that it stands for, and for unknown text the log probability of its `spelling`.
const TOKENIZERS = {
  char({ tokens }) {
    const ids = idsOf(tokens);
    const spell = newCharacters(tokens);
    const encode = (text) =>
      Array.from(text, (character) => {
        const id = ids.get(character) ?? UNK;
        return { id, bytes: bytesOf(character), spelling: id === UNK ? spell(character) : 0 };
      });
    return { pieces: withSpecials(tokens.map(bytesOf)), encode, isWord: () => false };
  },

  word({ tokens, pretokenized, letters, runCosts }) {
    const LONGEST_TOKEN = 200;
    const ids = idsOf(tokens);
    const costs = new Map(runCosts);
    const spell = newWords(MODEL.tokenizer);
    const words = new RegExp(`[${letters}]+(?:['’][${letters}]+)*|\n|[^${letters}\n]+`, "gu");
    const wordStart = pretokenized ? /^[^\n]/ : new RegExp(`^[${letters}]`, "u");
    const isWord = (token) => wordStart.test(token);
    // An unknown token is cut so that the known punctuation in it is not spelt out.
    const partsOf = (token) => {
      const characters = [...token];
      if (ids.has(token) || pretokenized || characters.length > LONGEST_TOKEN) return [token];
      if (!isWord(token)) return cutRun(characters, ids, costs);
      const parts = token.split(/(['’])/);
      return parts.every((part) => ids.has(part)) ? parts : [token];
    };
    const split = (text) => {
      const found = text.match(pretokenized ? /\n|\P{White_Space}+/gu : words) ?? [];
      const isImplied = (index) => found[index] === " " && isWord(found[index - 1] ?? "") && isWord(found[index + 1] ?? "");
      return found.filter((_, index) => !isImplied(index)).flatMap(partsOf);
    };
    const encode = (text) =>
      split(text).map((token, index, all) => {
        const id = ids.get(token) ?? UNK;
        const isLiteral = pretokenized && (token === "<unk>" || token === "<UNK>");
        const space = isWord(token) && isWord(all[index - 1] ?? "") ? " " : "";
        const bytes = bytesOf(space + (isLiteral ? "<UNK>" : token));
        return { id, bytes, spelling: id === UNK && !isLiteral ? spell(token) : 0, isWord: isWord(token) };
      });
    return { pieces: withSpecials(tokens.map(bytesOf)), encode, isWord };
  },

  /** The split with the best sum of scores. A character that has no piece goes as its bytes, the first 256 pieces. */
  sentencepiece({ tokens, scores }) {
    const pieces = withSpecials([...Array.from({ length: 256 }, (_, byte) => String.fromCharCode(byte)), ...tokens.map(bytesOf)]);
    const indexes = new Map(tokens.map((token, index) => [token, index]));
    const longest = tokens.reduce((most, token) => Math.max(most, token.length), 1);
    const unknownScore = scores.reduce((least, score) => Math.min(least, score), 0) - 10;
    const encodeChunk = (characters) => {
      const best = [{ score: 0 }];
      characters.forEach((character, start) => {
        let text = "";
        for (let end = start + 1; end <= Math.min(characters.length, start + longest); end++) {
          const index = indexes.get((text += characters[end - 1]));
          if (index === undefined && end > start + 1) continue;
          const score = Math.fround(best[start].score + (scores[index] ?? unknownScore));
          if (best[end] && score <= best[end].score) continue;
          const ids = index === undefined ? Array.from(utf8Of(character), (byte) => byte + 2) : [index + 258];
          best[end] = { score, start, ids };
        }
      });
      const backwards = [];
      for (let end = characters.length; end > 0; end = best[end].start) backwards.push(best[end].ids);
      return backwards.reverse().flat();
    };
    const encodeLine = (line) => chunksOf(line, 2 ** 16).flatMap(encodeChunk);
    const encode = (text) => text.split(/([\n\u2581])/).flatMap(encodeLine).map((id) => ({ id, bytes: pieces[id], spelling: 0 }));
    return { pieces, encode, isWord: () => false };
  },
};

const tokenizer = TOKENIZERS[MODEL.tokenizer.kind](MODEL.tokenizer);
const wordIds = tokenizer.pieces.map((piece) => tokenizer.isWord(textOf(piece)));

/** The bytes that a token adds to a text. */
const surfaceOf = (id, afterWord) => (afterWord && wordIds[id] ? " " : "") + tokenizer.pieces[id];
