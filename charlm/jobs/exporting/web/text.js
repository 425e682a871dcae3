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
const BROKEN_WORD = /[^\s-](-|--|[\u00ad\u2010\u2013\u2014])$/;

function trimmed(text) {
  let end = text.length;
  while (end > 0 && SPACE.test(text[end - 1])) end--;
  return text.slice(0, end);
}

/** The form in which the model reads text. The last line keeps its trailing whitespace. */
function cleanPrompt(text) {
  if (typeof text !== "string") throw new TypeError(`Expected text, not ${typeof text}.`);
  const lines = text.replace(/\r\n?/g, "\n").replaceAll("\ufeff", "").normalize("NFC").split("\n");
  const clean = [...lines.slice(0, -1).map(trimmed), lines.at(-1)].join("\n");
  return MODEL.unwrap ? clean.replace(/([^\n])\n(?!\n)[^\S\n]*/gu, unwrapped) : clean;
}

const cleanText = (text) => trimmed(cleanPrompt(text));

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

/** The log probability of an unknown word: independent letters, then an end. */
function newWords(spelling) {
  const counts = new Map(spelling);
  const ends = counts.get("") + 1;
  counts.delete("");
  const escapes = 1 + [...counts.values()].filter((count) => count === 1).length;
  const letters = [...counts.values()].reduce((sum, count) => sum + count, escapes);
  const newCharacter = newCharacters(counts.keys());
  const share = (count) => Math.log(count / (letters + ends));
  const cost = (letter) => (counts.has(letter) ? share(counts.get(letter)) : share(escapes) + newCharacter(letter));
  return (word) => [...word].reduce((sum, letter) => sum + cost(letter), Math.log(ends / letters));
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

  word({ tokens, pretokenized, spelling }) {
    const ids = idsOf(tokens);
    const spell = newWords(spelling);
    const letter = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}`;
    const words = new RegExp(`[${letter}]+(?:['’][${letter}]+)*|\n|[^${letter}\n]+`, "gu");
    const wordStart = pretokenized ? /^[^\n]/ : new RegExp(`^[${letter}]`, "u");
    const isWord = (token) => wordStart.test(token);
    const split = (text) => {
      const found = text.match(pretokenized ? /\n|\P{White_Space}+/gu : words) ?? [];
      const isImplied = (index) => found[index] === " " && isWord(found[index - 1] ?? "") && isWord(found[index + 1] ?? "");
      return found.filter((_, index) => !isImplied(index));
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
    const encodeLine = (line) => {
      const characters = [...line];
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
    const encode = (text) => text.split(/([\n\u2581])/).flatMap(encodeLine).map((id) => ({ id, bytes: pieces[id], spelling: 0 }));
    return { pieces, encode, isWord: () => false };
  },
};

const tokenizer = TOKENIZERS[MODEL.tokenizer.kind](MODEL.tokenizer);
const wordIds = tokenizer.pieces.map((piece) => tokenizer.isWord(textOf(piece)));

/** The bytes that a token adds to a text. */
const surfaceOf = (id, afterWord) => (afterWord && wordIds[id] ? " " : "") + tokenizer.pieces[id];
