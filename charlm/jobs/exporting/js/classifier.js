// The classifier, as in kinds/classifier/.

import { bagsOf, call, core, linear, makeEncoder, placesAmong, range, rowsOf, shapeOf, tensor } from "./core.js";
import { classifierOf } from "./labelling.js";
import { MODEL, labels } from "./model.js";
import { codesOf, folded, patternOf } from "./text.js";

const { span, ngrams, jamo, one_bag: oneBag } = MODEL.features;
const [COLUMNS, WORDS] = [ngrams + jamo + 2, patternOf(MODEL.words)];
const [placesOf, sumVectors, sumWeights] = [placesAmong("keys"), bagsOf("vectors"), bagsOf("linear_weight")];
const [encode, output] = [makeEncoder(), linear("output_weight", "output_bias")];
const [scales, linearBias, mix] = ["scales", "linear_bias", "mix"].map(tensor);
let vectorCount = 0;
const vectorRows = Int32Array.from(tensor("has_vector"), (has) => (Number(has) ? vectorCount++ : -1));

/** Each character's row of features, with -1 for one that is absent or unknown, and each token's characters. */
function featuresOf(words) {
  const codes = codesOf(` ${folded(words.join(" "))} `);
  const [keys, sizes] = [new BigUint64Array(codes.length * COLUMNS), new Int32Array(codes.length)];
  const tokens = call(core.hash_text, codes, codes.length, span, ngrams, jamo, keys, sizes);
  return { features: placesOf(keys), sizes: sizes.subarray(0, tokens) };
}

/** The network's scores come from the peak of each unit. */
function recurrentScores({ features, sizes }) {
  const rows = features.map((feature) => vectorRows[feature] ?? -1);
  const counts = sizes.map((size) => size * COLUMNS);
  const outputs = rowsOf(encode(sumVectors(rows, counts)), shapeOf("output_weight")[1]);
  return output(outputs.reduce((peaks, row) => peaks.map((peak, unit) => Math.max(peak, row[unit]))));
}

/** The linear model sees each feature of the windows once, in a bag of unit length. */
function linearScores(windows) {
  const bag = [...new Set(windows.flatMap(({ features }) => Array.from(features)))].filter((feature) => feature >= 0);
  const norm = Math.sqrt(bag.reduce((sum, feature) => sum + scales[feature] ** 2, 1e-6));
  const weights = Float32Array.from(bag, (feature) => scales[feature] / norm);
  const sums = sumWeights(bag, [bag.length], weights);
  return labels.map((_, label) => sums[label % sums.length] + linearBias[label % sums.length]);
}

function labelScores(text) {
  const characters = [...text];
  const windows = range(Math.ceil(characters.length / MODEL.window) || 1).map((index) => {
    const own = characters.slice(index * MODEL.window, (index + 1) * MODEL.window);
    return { ...featuresOf(own.join("").match(WORDS) ?? []), share: own.length / characters.length || 1 };
  });
  const meanOf = (scoresOf) => {
    const each = windows.map(scoresOf);
    return labels.map((_, label) => each.reduce((sum, scores, at) => sum + windows[at].share * scores[label], 0));
  };
  const network = meanOf(recurrentScores);
  const bags = oneBag ? linearScores(windows) : meanOf((window) => linearScores([window]));
  return labels.map((_, label) => mix[0] * network[label] + mix[1] * bags[label]);
}

/** Whether a character is a feature, or starts like a known Hangul syllable. */
function isKnown(character) {
  const own = featuresOf([character]).features.subarray(COLUMNS);
  return (ngrams > 0 && own[0] >= 0) || (jamo && own[ngrams] >= 0);
}

export const classify = classifierOf(labelScores, isKnown);
