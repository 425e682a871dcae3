// From text to token ids and back, as in text/tokenizers/.

export const EOS = 0;
export const UNK = 1;
const FIRST_BYTE = 2;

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
  const lengthGap = (one, other) =>
    one.parts.map((part, index) => part.length - other.parts[index]?.length).find(Boolean);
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

const idsOf = (tokens, first = 2) => new Map(tokens.map((token, index) => [token, first + index]));

// Each gives `encode`, from a text to its tokens. A token has an `id` and, if that is UNK, the `unknown` text whose log
// probability `spell` gives. `isWord` tells between which tokens a space is implied.
const TOKENIZERS = {
  char({ tokens }) {
    const ids = idsOf(tokens);
    const encode = (text) =>
      Array.from(text, (each) => (ids.has(each) ? { id: ids.get(each) } : { id: UNK, unknown: each }));
    return { encode, spell: newCharacters(tokens) };
  },

  word(described) {
    const LONGEST_TOKEN = 200;
    const { tokens, pretokenized, letters, runCosts } = described;
    const [ids, costs] = [idsOf(tokens), new Map(runCosts)];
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
      const isImplied = (index) =>
        found[index] === " " && isWord(found[index - 1] ?? "") && isWord(found[index + 1] ?? "");
      return found.filter((_, index) => !isImplied(index)).flatMap(partsOf);
    };
    const tokenOf = (part) =>
      ids.has(part)
        ? { id: ids.get(part) }
        : { id: UNK, unknown: pretokenized && /^<(unk|UNK)>$/.test(part) ? "" : part };
    const joinedFields = (line) =>
      split(line)
        .map((field) => (field === "<unk>" ? "<UNK>" : field))
        .join(" ");
    const canonical = (text) => (pretokenized ? text.split("\n").map(joinedFields).join("\n") : text);
    return { encode: (text) => split(text).map(tokenOf), spell: newWords(described), isWord, canonical };
  },

  /** The split with the best sum of scores. A character that has no piece goes as its bytes. */
  sentencepiece({ tokens, scores }) {
    const indexes = idsOf(tokens, 0);
    const longest = tokens.reduce((most, token) => Math.max(most, token.length), 1);
    const unknownScore = scores.reduce((least, score) => Math.min(least, score), 0) - 10;
    const asBytes = (character) => Array.from(new TextEncoder().encode(character), (byte) => FIRST_BYTE + byte);
    const encodeChunk = (characters) => {
      const best = [{ score: 0 }];
      characters.forEach((character, start) => {
        let text = "";
        for (let end = start + 1; end <= Math.min(characters.length, start + longest); end++) {
          const index = indexes.get((text += characters[end - 1]));
          if (index === undefined && end > start + 1) continue;
          const score = Math.fround(best[start].score + (scores[index] ?? unknownScore));
          if (best[end] && score <= best[end].score) continue;
          best[end] = { score, start, ids: index === undefined ? asBytes(character) : [FIRST_BYTE + 256 + index] };
        }
      });
      const backwards = [];
      for (let end = characters.length; end > 0; end = best[end].start) backwards.push(best[end].ids);
      return backwards.reverse().flat();
    };
    const encodeLine = (line) => chunksOf(line, 2 ** 16).flatMap(encodeChunk);
    const encodeAll = (text) => text.split(/([\n\u2581])/).flatMap(encodeLine);
    return { encode: (text) => encodeAll(text).map((id) => ({ id })) };
  },
};

/** `texts` has each id's text, which is empty for EOS and for a part of a character. `words` has its `isWord`. */
export function makeTokenizer(described) {
  const { tokens, kind, alphabet, ...flags } = described;
  const { isWord = () => false, canonical = (text) => text, ...coding } = TOKENIZERS[kind](described);
  const bytes = Array.from({ length: flags.hasBytes ? 256 : 0 }, (_, byte) =>
    byte < 128 ? String.fromCharCode(byte) : "",
  );
  const texts = ["", "<UNK>", ...bytes, ...tokens];
  const words = texts.map((text, id) => isWord(id === UNK ? "UNK" : text));
  const hexOf = (id) => (id - FIRST_BYTE).toString(16).toUpperCase().padStart(2, "0");

  /** The `text` that a token adds after an earlier result. It holds back an unfinished character, and drops bad bytes. */
  function decodeNext({ afterWord, held = "" }, id) {
    if (texts[id] || id === EOS) return { text: (afterWord && words[id] ? " " : "") + texts[id], afterWord: words[id] };
    held = `${id - FIRST_BYTE < 0xc0 ? held : ""}%${hexOf(id)}`;
    try {
      return { text: decodeURIComponent(held) };
    } catch {
      return { text: "", held };
    }
  }
  const decode = (ids, last = {}) => Array.from(ids, (id) => (last = decodeNext(last, id)).text).join("");
  // A byte can have the text of an ordinary piece, whose id is higher.
  const ordinary = idsOf(texts, 0);
  const label = (id) =>
    id === EOS ? "<EOS>" : texts[id] && ordinary.get(texts[id]) === id ? texts[id] : `<0x${hexOf(id)}>`;
  const decoding = { decodeNext, decode, label };
  return { ...flags, ...coding, ...decoding, alphabet: new Set(alphabet), texts, words, isWord, canonical };
}
