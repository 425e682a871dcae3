/** The model's labels. It is empty for a model without any. */
export declare const labels: readonly string[];

export interface ScoreOptions {
  /** One of `labels`. Default: each label at its share of the corpus. */
  label?: string;
}

export interface SampleOptions extends ScoreOptions {
  /** Lower is safer; 0 is greedy. Default: 1. */
  temperature?: number;
  /** Draw only from this many likeliest tokens. */
  topK?: number;
  /** Draw only from the likeliest tokens that add up to this. */
  topP?: number;
  /** Text that each sample starts with. */
  prompt?: string;
  /** The most new characters in a sample. */
  maxLength?: number;
  /** Give distinct samples that are not in the corpus. */
  novel?: boolean;
  /** No sample holds any of these, in any letter case. */
  exclude?: readonly string[];
  /** The same seed gives the same samples. Default: a fresh one. */
  seed?: number;
}

/** Write `n` new texts, by default one. There are fewer when `novel` or `exclude` leaves no more to be found. */
export declare function sample(n?: number, options?: SampleOptions): string[];

/** The natural log of the text's probability, its end included. */
export declare function score(text: string, options?: ScoreOptions): number;
