// The WebAssembly core, which does the arithmetic, and the layers that it builds from the model's tensors. See core.c.

import { MODEL } from "./model.js";

const ARRAYS = {
  float16: Uint16Array,
  float32: Float32Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
};

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

function outOfMemory() {
  throw new RangeError("There is not enough memory for this model and this text.");
}

export const core = new WebAssembly.Instance(new WebAssembly.Module(bytesOf(MODEL.core)), { env: { outOfMemory } })
  .exports;
core._initialize();

// The memory's buffer is replaced whenever it grows, so no view of it is kept.
const viewAt = (address, like) => new like.constructor(core.memory.buffer, address >>> 0, like.length);

/** The address of a lasting copy of an array in the core's memory, or 0 for no array. */
export function kept(array) {
  if (!array) return 0;
  const address = core.allocate(array.byteLength);
  viewAt(address, array).set(array);
  return address;
}

const asArgument = (value) => (ArrayBuffer.isView(value) ? kept(value) : value);

/** Call a function of the core. Each array goes in as a copy, and gets back what the function wrote in it. */
export function call(kernel, ...values) {
  const passed = values.map(asArgument);
  const result = kernel(...passed);
  for (let index = 0; index < values.length; index++) {
    if (!ArrayBuffer.isView(values[index])) continue;
    values[index].set(viewAt(passed[index], values[index]));
    core.free(passed[index]);
  }
  return result;
}

/** A tensor's numbers, row after row, or null if the model has no such tensor. */
export function tensor(name) {
  if (!MODEL.tensors[name]) return null;
  const { type, data } = MODEL.tensors[name];
  const array = new ARRAYS[type](bytesOf(data).buffer);
  if (type !== "float16") return array;
  const floats = new Float32Array(array.length);
  call(core.widen, array, array.length, floats);
  return floats;
}

export const shapeOf = (name) => MODEL.tensors[name]?.shape ?? [0];

/** A linear layer, as a function of rows that has the layer's `address`. `bias` may name no tensor. */
export function linear(weight, bias, normalize = false) {
  const [outputs, inputs] = shapeOf(weight);
  const address = call(core.make_linear, inputs, outputs, tensor(weight), tensor(bias), normalize);
  const apply = (rows) => {
    const results = new Float32Array((rows.length / inputs) * outputs);
    call(core.apply, address, rows.length / inputs, rows, results);
    return results;
  };
  return Object.assign(apply, { address });
}

/** The recurrent layer whose tensors' names start with `prefix`. It may take its input products, not its inputs. */
export function recurrent(prefix, takesProducts = false) {
  const inputs = takesProducts ? 0 : shapeOf(`${prefix}input_weight`)[1];
  const hidden = shapeOf(`${prefix}hidden_weight`)[1];
  const weights = ["input_weight", "hidden_weight", "bias", MODEL.extraWeight].map((name) => tensor(prefix + name));
  const address = call(core.make_layer, new TextEncoder().encode(`${MODEL.info.cell}\0`), inputs, hidden, ...weights);
  return { address, inputs, hidden, stateSize: MODEL.stateParts * hidden };
}

export const range = (count) => Array.from({ length: count }, (_, index) => index);
export const largest = (values) => values.reduce((peak, value) => Math.max(peak, value), -Infinity);
export const argmax = (values) => values.indexOf(largest(values));

export function logSumExp(values) {
  const peak = largest(values);
  return peak === -Infinity ? peak : peak + Math.log(values.reduce((sum, value) => sum + Math.exp(value - peak), 0));
}

/** The indexes of the `count` largest values above `floor`, the largest first. */
export function indexesOfLargest(values, count, floor) {
  const best = (indexes) => indexes.sort((one, other) => values[other] - values[one]).slice(0, count);
  let indexes = [];
  for (let index = 0; index < values.length; index++) {
    if (values[index] > floor) indexes.push(index);
    if (indexes.length < 2 * count) continue;
    indexes = best(indexes);
    floor = values[indexes.at(-1)];
  }
  return best(indexes);
}

/** From a sequence's vectors to the outputs of the top recurrent layer, in each direction. See layers/encoder.py. */
export function makeEncoder() {
  const stack = range(MODEL.layers).map((index) =>
    MODEL.directions.map((name) => recurrent(`encoder.layers.${index}.${name}.`)),
  );
  const readWith = (inputs, both) => {
    const [steps, width] = [inputs.length / both[0].inputs, both.length * both[0].hidden];
    const outputs = new Float32Array(steps * width);
    both.forEach(({ address, hidden, stateSize }, leftward) => {
      call(core.scan, address, steps, leftward, inputs, new Float32Array(stateSize), outputs, leftward * hidden, width);
    });
    return outputs;
  };
  return (inputs) => stack.reduce(readWith, inputs);
}

/** A function that sums runs of a table's `rows`, of these `sizes`. A row of -1 adds nothing. */
export function bagsOf(name) {
  const [table, [, width]] = [kept(tensor(name)), shapeOf(name)];
  return (rows, sizes, weights = null) => {
    const sums = new Float32Array(sizes.length * width);
    call(core.sum_rows, table, width, Int32Array.from(rows), weights, Int32Array.from(sizes), sizes.length, sums);
    return sums;
  };
}

/** A function from hashed features to their places among those of a tensor, or -1. */
export function placesAmong(name) {
  const known = kept(tensor(name));
  return (keys) => {
    const places = new Int32Array(keys.length);
    call(core.find_keys, known, shapeOf(name)[0], keys, keys.length, places);
    return places;
  };
}

export const rowsOf = (values, width) =>
  range(values.length / width).map((row) => values.subarray(row * width, (row + 1) * width));
