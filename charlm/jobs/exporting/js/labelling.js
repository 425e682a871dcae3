// `classify`, for any model that gives each label a score, as in kinds/supervised/labelling.py.

import { indexesOfLargest, logSumExp } from "./core.js";
import { MODEL, labels } from "./model.js";
import { checked, clean, isUnknown, trimmed } from "./text.js";

const FASTTEXT_LABEL = /(?:^|[,;|]|(?<=[\s,;|]))"?__label__[^\s,;|"]*"?[,;|]?\s*/g;
const isProbability = (value) => typeof value === "number" && 0 <= value && value <= 1;
const MIN_PROB = [MODEL.info.multiLabel ? 0.5 : 0, isProbability, "from 0 to 1"];

/** A text without fastText's labels, which would give its answer away. */
function withoutLabels(text) {
  if (!text.includes("__label__")) return text;
  const bare = trimmed(text.replace(FASTTEXT_LABEL, ""));
  const isCsvField = /__label__[^\s,]*,"|","?__label__/.test(text) && bare.startsWith('"') && bare.endsWith('"');
  return isCsvField ? bare.slice(1, -1).replaceAll('""', '"') : bare;
}

/** `scoresOf` gives a clean text's log probabilities plus any constant, or for a multi-label model its log odds. */
export const classifierOf = (scoresOf, isKnown) => (text, options) => {
  const { minProb } = checked(options, { minProb: MIN_PROB });
  text = withoutLabels(clean(text));
  const scores = Array.from(scoresOf(text));
  const total = logSumExp(scores);
  const probs = scores.map((score) => Math.exp(score - (MODEL.info.multiLabel ? logSumExp([0, score]) : total)));
  const ranked = isUnknown(text, isKnown) ? [] : indexesOfLargest(probs, Infinity, -1);
  const given = ranked.filter((at) => probs[at] >= minProb).map((at) => labels[at]);
  const byLabel = Object.fromEntries(labels.map((label, at) => [label, probs[at]]));
  return { text, label: given[0] ?? null, ...(MODEL.info.multiLabel && { labels: given }), probs: byLabel };
};
