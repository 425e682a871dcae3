// The translator, as in kinds/translator/.

import {
  bagsOf,
  call,
  core,
  indexesOfLargest,
  kept,
  linear,
  logSumExp,
  makeEncoder,
  range,
  recurrent,
  rowsOf,
} from "./core.js";
import { MODEL } from "./model.js";
import { checked, clean, firstOf, isUnknown, lengthOf, trimmed, wholeNumber } from "./text.js";
import { EOS, UNK, makeTokenizer } from "./tokenizers.js";

const { ROOM, LONGEST_OUTPUT, STRETCH_MARGIN, TOKENS_A_CHARACTER, FIRST_MARK } = MODEL.translation;
const { BEAM, SOURCE_CHARACTERS } = MODEL.limits;
const TRANSLATE_OPTIONS = {
  n: wholeNumber(1, 1, BEAM),
  beam: wholeNumber(4, 1, BEAM),
  maxLength: wholeNumber(null, 1, LONGEST_OUTPUT),
};
const [sourceTokenizer, targetTokenizer] = [makeTokenizer(MODEL.source), makeTokenizer(MODEL.target)];
const marks = new Map(MODEL.info.features.map((feature, index) => [feature, String.fromCodePoint(FIRST_MARK + index)]));
const [sourceVectors, targetVectors, encode] = [bagsOf("source_vectors"), bagsOf("target_vectors"), makeEncoder()];
const decoder = range(MODEL.layers).map((index) => recurrent(`decoder.layers.${index}.`));
const [bridge, readout, output] = ["bridge", "readout", "output"].map((name) =>
  linear(`${name}.weight`, `${name}.bias`),
);
const WIDTH = decoder[0].hidden;

const asSource = (text) => trimmed(text.split("\n").filter(Boolean).join(" "));
const featuresIn = (text) => text.match(/[^\p{White_Space}\x1c-\x1f;|,]+/gu) ?? [];

/** With a mark for each known feature. Characters lose their accents, and an unknown letter may change its case. */
function asTokenized(source) {
  const { alphabet, byCharacter, impliesSpaces } = sourceTokenizer;
  const marked = (_, features) =>
    featuresIn(features)
      .map((each) => (marks.has(each) ? (impliesSpaces ? " " : "") + marks.get(each) : ""))
      .join("");
  const text = marks.size ? source.replace(/\t([^\t]*)$/, marked) : source;
  const recased = (each) => [each, each.toLowerCase(), each.toUpperCase()].find((form) => alphabet.has(form)) ?? each;
  return byCharacter ? Array.from(text.normalize("NFD"), recased).join("") : text;
}

/** Whether nothing of a source is known, apart from its features. */
function isWhollyUnknown(source) {
  const text = asTokenized(marks.size ? source.slice(0, source.lastIndexOf("\t") + 1) : source);
  if (sourceTokenizer.impliesSpaces) return sourceTokenizer.encode(text).every(({ id }) => id === UNK);
  return isUnknown(text, (character) => sourceTokenizer.alphabet.has(character));
}

function tanh(values) {
  call(core.tanh, values, values.length);
  return values;
}

/** The decoder's `states` after an output's last token, and the next token's `logProbs`. */
function decoderStep({ ids, states }, memory, length) {
  let vector = targetVectors([ids.at(-1) ?? EOS], [1]);
  states = states.map((state) => state.slice());
  decoder.forEach(({ address }, layer) => {
    const outputs = new Float32Array(WIDTH);
    call(core.scan, address, 1, false, vector, states[layer], outputs, 0, WIDTH);
    vector = outputs;
  });
  const both = new Float32Array(MODEL.attention ? 2 * WIDTH : WIDTH);
  both.set(vector);
  if (MODEL.attention) call(core.attend, memory, length, WIDTH, both);
  const logProbs = output(tanh(readout(both)));
  logProbs[UNK] = -Infinity;
  call(core.log_softmax, logProbs, logProbs.length);
  return { states, logProbs };
}

/** The likeliest outputs, the best first. One that goes on past its `room` is given only if it beats all whole ones. */
function beamSearch(source, room, width, wanted) {
  const { widths } = MODEL;
  const found = [];
  const outputs = encode(sourceVectors(source, Array(source.length).fill(1)));
  const forwards = WIDTH / MODEL.directions.length;
  const ends = Float32Array.of(...outputs.subarray(-WIDTH).subarray(0, forwards), ...outputs.subarray(forwards, WIDTH));
  let beam = [{ ids: [], score: 0, left: room, states: rowsOf(tanh(bridge(ends)), decoder[0].stateSize) }];
  let cut = { ids: [], score: -Infinity, finish: "length" };
  const memory = kept(outputs);
  // A longer output is never likelier than its start, so the search ends when enough outputs beat all unfinished ones.
  while (beam.length && beam[0].score > (found[wanted - 1]?.score ?? -Infinity)) {
    const totals = new Float64Array(beam.length * widths.length);
    const stepped = beam.map(({ ids, score, left, states }, row) => {
      const { logProbs, ...after } = decoderStep({ ids, states }, memory, source.length);
      const tooWide = [];
      for (let id = 0; id < widths.length; id++) {
        const fits = widths[id] <= left && ids.length < TOKENS_A_CHARACTER * room;
        totals[row * widths.length + id] = fits && id !== EOS ? score + logProbs[id] : -Infinity;
        if (!fits && id !== EOS) tooWide.push(score + logProbs[id]);
      }
      if (logSumExp(tooWide) > cut.score) cut = { ...cut, ids, score: logSumExp(tooWide) };
      return { ids, left, ...after, score: score + logProbs[EOS], finish: "eos" };
    });
    beam = indexesOfLargest(totals, width, -Infinity).map((index) => {
      const [{ ids, left, states }, id] = [stepped[Math.floor(index / widths.length)], index % widths.length];
      return { ids: [...ids, id], score: totals[index], left: left - widths[id], states };
    });
    found.push(...stepped.filter(({ score }) => score > (beam[width - 1]?.score ?? -Infinity)));
    found.sort((one, other) => other.score - one.score);
  }
  core.free(memory);
  return found[0]?.score >= cut.score ? found : [cut, ...found];
}

/** The default length limit. As in Python, a half is rounded to the even side. */
function roomFor(source) {
  const room = ROOM * MODEL.stretch * (lengthOf(source) + STRETCH_MARGIN);
  return Math.min(LONGEST_OUTPUT, Math.round(room) - (room % 2 === 0.5));
}

export function translate(text, options) {
  const { n, beam, maxLength } = checked(options, TRANSLATE_OPTIONS);
  const source = asSource((text = clean(text)));
  if (source && marks.size && !source.includes("\t")) {
    throw new RangeError(
      `The model needs features, such as ${MODEL.info.features[0]}. Write them after the source and a tab.`,
    );
  }
  if (lengthOf(source) > SOURCE_CHARACTERS)
    throw new RangeError(`The source is over ${SOURCE_CHARACTERS} characters. Split it into sentences.`);
  const [isKnown, room] = [!source || !isWhollyUnknown(source), maxLength ?? roomFor(source)];
  const ids = isKnown ? sourceTokenizer.encode(asTokenized(source)).map(({ id }) => id) : [];
  const found = ids.length
    ? beamSearch([...ids, EOS], room + targetTokenizer.impliesSpaces, Math.max(beam, n), n)
    : [{ ids, score: 0, finish: "eos" }];
  const hyps = [];
  for (const { ids, score } of found) {
    const text = firstOf(targetTokenizer.decode(ids).normalize("NFC"), room);
    if (hyps.length < n && !hyps.some((other) => other.text === text)) hyps.push({ text, score });
  }
  const best = isKnown
    ? { text: hyps[0].text, finish: found[0].finish, log_prob: hyps[0].score }
    : { text: null, finish: "unknown", log_prob: null };
  return { id: 1, source: text, ...best, hyps };
}
