// The network, a token at a time. A state never changes, so many samples can go on from one.

const ARRAYS = { float32: Float32Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, int32: Int32Array, int64: BigInt64Array };

/** A tensor's numbers, row after row. It is stored in half precision where that loses nothing. */
function unpacked({ type, data }) {
  const { buffer } = fromBase64(data);
  if (type !== "float16") return new ARRAYS[type](buffer);
  const halves = new Uint16Array(buffer);
  return new Float32Array(halves.length).map((_, index) => {
    const exponent = (halves[index] >> 10) & 31;
    const fraction = halves[index] & 1023;
    const size = exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24;
    return halves[index] >> 15 ? -size : size;
  });
}

const weights = Object.fromEntries(Object.entries(MODEL.tensors).map(([name, packed]) => [name, unpacked(packed)]));
const HIDDEN = MODEL.hidden;
const WIDTH = weights.embedding.length / tokenizer.pieces.length;

const sigmoid = (x) => 1 / (1 + Math.exp(-x));
const tanh = (x) => 2 * sigmoid(2 * x) - 1; // quicker than Math.tanh

function largest(values) {
  let peak = -Infinity;
  for (let index = 0; index < values.length; index++) if (values[index] > peak) peak = values[index];
  return peak;
}

function logSumExp(values) {
  const peak = largest(values);
  let sum = 0;
  for (let index = 0; index < values.length; index++) sum += Math.exp(values[index] - peak);
  return peak + Math.log(sum);
}

/**
 * Add matrix x vector to `sums`. Four rows go together, for their additions need not wait for one another.
 * `| 0` spares the engine its checks for overflow, and the four sums are slower in Node when destructured.
 */
function addProduct(sums, matrix, vector) {
  const width = vector.length | 0;
  let row = 0;
  for (; row + 4 <= sums.length; row += 4) {
    const first = (row * width) | 0, second = (first + width) | 0, third = (second + width) | 0, fourth = (third + width) | 0;
    let a = 0, b = 0, c = 0, d = 0;
    for (let column = 0; column < width; column++) {
      const value = vector[column];
      a += value * matrix[(first + column) | 0];
      b += value * matrix[(second + column) | 0];
      c += value * matrix[(third + column) | 0];
      d += value * matrix[(fourth + column) | 0];
    }
    sums[row] += a;
    sums[row + 1] += b;
    sums[row + 2] += c;
    sums[row + 3] += d;
  }
  for (; row < sums.length; row++) {
    for (let column = 0; column < width; column++) sums[row] += vector[column] * matrix[row * width + column];
  }
  return sums;
}

/** Add `scale` times one row of a table to `sums`. */
function addRow(sums, table, row, scale = 1) {
  for (let column = 0; column < sums.length; column++) sums[column] += scale * table[row * sums.length + column];
}

const linear = (name, vector) => addProduct(weights[`${name}_bias`].slice(), weights[`${name}_weight`], vector);

/** One view of `sums` for each gate. */
const byGate = (sums) =>
  Array.from({ length: sums.length / HIDDEN }, (_, gate) => sums.subarray(gate * HIDDEN, (gate + 1) * HIDDEN));

function lstm(layer, sums, { h, c }) {
  const [i, f, g, o] = byGate(addProduct(sums, layer.hiddenWeight, h));
  const [peepI, peepF, peepO] = layer.peepholes;
  const next = { h: h.slice(), c: c.slice() };
  for (let unit = 0; unit < HIDDEN; unit++) {
    const kept = sigmoid(f[unit] + peepF[unit] * c[unit]) * c[unit];
    next.c[unit] = kept + sigmoid(i[unit] + peepI[unit] * c[unit]) * tanh(g[unit]);
    next.h[unit] = sigmoid(o[unit] + peepO[unit] * next.c[unit]) * tanh(next.c[unit]);
  }
  return next;
}

const blend = (from, to, share) => from + share * (to - from);

// Each takes a layer, its input product with the bias added, and its state, and gives its next state.
const CELLS = {
  lstm,
  "lstm-peephole": lstm,
  rnn: (layer, sums, { h }) => ({ h: addProduct(sums, layer.hiddenWeight, h).map(tanh) }),
  gru(layer, sums, { h }) {
    const [r, z, n] = byGate(sums);
    const [hiddenR, hiddenZ, hiddenN] = byGate(addProduct(new Float32Array(sums.length), layer.hiddenWeight, h));
    const candidate = (unit) => tanh(n[unit] + sigmoid(r[unit] + hiddenR[unit]) * (hiddenN[unit] + layer.candidateBias[unit]));
    return { h: h.map((old, unit) => blend(candidate(unit), old, sigmoid(z[unit] + hiddenZ[unit]))) };
  },
  "gru-original"(layer, sums, { h }) {
    const [r, z, n] = byGate(sums);
    addProduct(sums.subarray(0, 2 * HIDDEN), layer.hiddenWeight, h);
    addProduct(n, layer.hiddenWeight.subarray(2 * HIDDEN * HIDDEN), h.map((old, unit) => old * sigmoid(r[unit])));
    return { h: h.map((old, unit) => blend(old, tanh(n[unit]), sigmoid(z[unit]))) };
  },
  "gru-simple"(layer, sums, { h }) {
    const [z, n] = byGate(addProduct(sums, layer.hiddenWeight, h));
    return { h: h.map((old, unit) => blend(old, tanh(n[unit]), sigmoid(z[unit]))) };
  },
};

const layers = Array.from({ length: MODEL.layers }, (_, index) => ({
  inputWeight: weights[`layers.${index}.input_weight`],
  hiddenWeight: weights[`layers.${index}.hidden_weight`],
  bias: weights[`layers.${index}.bias`],
  candidateBias: weights[`layers.${index}.candidate_bias`],
  peepholes: byGate(weights[`layers.${index}.peephole`] ?? new Float32Array(3 * HIDDEN)),
}));

function normalized(vector) {
  const mean = vector.reduce((sum, value) => sum + value, 0) / vector.length;
  const variance = vector.reduce((sum, value) => sum + (value - mean) ** 2, 0) / vector.length;
  const scale = 1 / Math.sqrt(variance + MODEL.epsilon);
  return vector.map((value) => (value - mean) * scale);
}

/** `context` holds the tokens that the counts may look at, latest first. */
function startState(label) {
  const zeros = new Float32Array(HIDDEN);
  return { label, context: [], layers: layers.map(() => ({ h: zeros, c: zeros })) };
}

/** The state after reading one more token, with the `logProbs` of the next. */
function advance(state, id) {
  const context = id === EOS && !MODEL.carried ? [id] : [id].concat(state.context);
  if (context.length > MODEL.context) context.pop();
  let vector = weights.embedding.slice(id * WIDTH, (id + 1) * WIDTH);
  if (weights.label_vectors) addRow(vector, weights.label_vectors, state.label);
  const counts = MODEL.counts && countsAfter(context);
  if (counts) addProduct(vector, weights.count_weight, counts.mixed);
  const guess = MODEL.version1 && addOldVectors(vector, context);

  const next = layers.map((layer, index) => {
    const sums = addProduct(layer.bias.slice(), layer.inputWeight, vector);
    const own = CELLS[MODEL.cell](layer, sums, state.layers[index]);
    vector = own.h;
    return own;
  });
  const output = normalized(vector);
  const logits = weights.output_weight
    ? linear("output", output)
    : addProduct(weights.output_bias.slice(), weights.embedding, linear("projection", output));
  if (counts) boost(logits, linear("gain", output), counts.followers);
  if (guess) logits[guess.token] += guess.boost;
  const total = logSumExp(logits);
  for (let token = 0; token < logits.length; token++) logits[token] -= total;
  return { label: state.label, context, layers: next, logProbs: logits };
}
