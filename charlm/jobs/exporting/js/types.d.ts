/** The model's labels, or a tagger's span types or tags. It is empty for a model without any. */
export declare const labels: readonly string[];

/** The distinct parts of a text that the model does not know: characters, or a word model's words. */
export declare function unknown(text: string): string[];

/** The natural log of the text's probability, its end included. */
export declare function score(text: string, options?: ScoreOptions): number;
export interface ScoreOptions {
  /** One of `labels`. Default: each label at its share of the corpus. */
  label?: string;
}

/** Write `n` new texts, by default one. There are fewer when `novel` or `exclude` leaves no more to be found. */
export declare function sample(n?: number, options?: SampleOptions): string[];
export interface SampleOptions extends ScoreOptions {
  /** Lower is safer; 0 is greedy. Below 1, samples are kept from looping and from copying the corpus. Default: 1. */
  temperature?: number;
  /** Draw from the model's own distribution, with no penalty for repetition or copying. */
  exact?: boolean;
  /** Draw only from this many likeliest tokens. */
  topK?: number;
  /** Draw only from the likeliest tokens that add up to this. */
  topP?: number;
  /** Text that each sample starts with. */
  prompt?: string;
  /** The most new characters in a sample. */
  maxLength?: number;
  /** Write one passage of at least this many new characters, sequence after sequence. */
  length?: number;
  /** Give distinct samples that are not in the corpus. */
  novel?: boolean;
  /** No sample holds any of these, in any letter case. */
  exclude?: readonly string[];
  /** No stretch of this many characters is in the corpus. It needs an export made with --with-corpus. */
  maxCopy?: number;
  /** The same seed gives the same samples. Default: a fresh one. */
  seed?: number;
}

/** The texts of `sample`, a piece at a time. A piece may be empty, and the last of each sample is `done`. */
export declare function stream(n?: number, options?: SampleOptions): Generator<Piece, void, undefined>;
export type Piece =
  { text: string; done: false } | { text: string; done: true; finish: "eos" | "length"; label: string | null };

/** The `k` likeliest tokens after a text, by default 10, or all for 0. `<EOS>` is the end. */
export declare function next(text?: string, options?: ScoreOptions & { k?: number }): { token: string; prob: number }[];

/** The likeliest ways to finish the last word of a text, or its line. */
export declare function complete(text?: string, options?: CompleteOptions): Completed;
export interface CompleteOptions extends ScoreOptions {
  /** How many completions. Default: 3. */
  k?: number;
  /** Default: "word". */
  to?: "word" | "end";
  /** The last Hangul syllable is still being typed in an input method. */
  composing?: boolean;
}
export interface Completed {
  text: string;
  completions: { text: string; prob: number }[];
}

/** The likeliest label of a text, and every label's probability. No label below `minProb` is given. */
export declare function classify(text: string, options?: { minProb?: number }): Classified;
export interface Classified {
  text: string;
  /** It is null below `minProb`, and for a text of which the model knows nothing. */
  label: string | null;
  /** From a multi-label model: all that reach `minProb`, by default 0.5, the likeliest first. */
  labels?: string[];
  probs: Record<string, number>;
}

/** Tag each token of a sentence. */
export declare function tag(text: string, options?: TagOptions): Tagged;
export interface TagOptions {
  /** Split the text only at whitespace. */
  pretokenized?: boolean;
  /** With "paragraph", wrapped lines are joined and sentences are found. Default: "line". */
  unit?: "line" | "paragraph";
}
export interface Tagged {
  text: string;
  tokens: string[];
  tags: string[];
  /** `start` and `end` count code points, as in `Array.from(text)`. */
  spans: { start: number; end: number; label: string; text: string; prob: number }[];
}

/** The likeliest output for a source text, by beam search. */
export declare function translate(text: string, options?: TranslateOptions): Translation;
export interface TranslateOptions {
  /** How many outputs `hyps` lists. Default: 1. */
  n?: number;
  /** The beam width. Default: 4, or `n` if that is more. */
  beam?: number;
  /** The most characters in an output. Default: in proportion to its source. */
  maxLength?: number;
}
export interface Translation {
  id: number;
  source: string;
  /** It is null for a source of which the model knows nothing. */
  text: string | null;
  finish: "eos" | "length" | "unknown";
  log_prob: number | null;
  /** The best first. A score is a natural log probability. */
  hyps: { text: string; score: number }[];
}
