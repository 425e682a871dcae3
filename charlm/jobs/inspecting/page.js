// The sections of the inspect page.

const SIGNALS = {
  h: "state",
  c: "memory",
  i: "input gate",
  f: "forget gate",
  o: "output gate",
  g: "candidate",
  r: "reset gate",
  z: "update gate",
  n: "candidate",
};
const RANKED_TOKENS = 5;

const { tokens } = DATA;
const signed = (value, digits) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(digits)}`;
const largest = (values) => Math.max(...values.map(Math.abs));

function reveal(id, ...children) {
  byId(id).append(...children);
  byId(id).hidden = false;
}

/** The tokens of the highest positive `scores`, each in its context. Choosing one goes to it in `text`. */
function ranking(title, text, scores, shades, figure) {
  const ranked = [...scores.keys()].filter((index) => scores[index] > 0).sort((a, b) => scores[b] - scores[a]);
  const [reach, gap] = hasWords ? [2, " "] : [10, ""];
  const items = ranked.slice(0, RANKED_TOKENS).map((index) => {
    const [before, after] = [tokens.slice(0, index).slice(-reach), tokens.slice(index + 1).slice(0, reach)];
    const token = element("mark", { style: `background: ${colour(shades[index])}` }, named(tokens[index]));
    const quote = element("bdi", {}, before.map(shown).join(gap), gap, token, gap, after.map(shown).join(gap));
    const item = button(element("b", {}, figure(index)), () => text.querySelectorAll(".token")[index].focus());
    item.append(" ", quote);
    return element("li", {}, item);
  });
  const list = element("ol", {}, ...items);
  return element("div", { className: "ranking", hidden: !items.length }, element("h3", {}, ...title), list);
}

function drawSurprise() {
  const { surprise, alternatives } = DATA;
  const most = 4 * Math.max(1, Math.ceil(largest(surprise) / 4));
  // A square-root scale, so that one unknown character does not make all the others look expected.
  const shades = surprise.map((bits) => Math.sqrt(Math.max(0, bits) / most));
  const bits = (index) => `${surprise[index].toFixed(1)} bits`;
  const text = heatText("Surprise of each token", shades, (index) => [
    `${named(tokens[index])}: ${bits(index)}, ${percent(2 ** -surprise[index])}`,
    "The model expected:",
    ...alternatives[index].map(([token, prob]) => `${percent(prob).padStart(6)}  ${named(token)}`),
  ]);
  const ranked = ranking(["Most surprising"], text, surprise, shades, bits);
  reveal("surprise", legend(0, "0 bits", `${most / 4}`, `${most} bits`), text, ranked);
}

function drawWeights() {
  const { label, rival, weights } = DATA;
  const most = largest(weights) || 1;
  const shades = weights.map((weight) => weight / most);
  const figure = (index) => signed(weights[index], 2);
  const text = heatText("Weight of each word", shades, (index) => [`${named(tokens[index])}: ${figure(index)}`]);
  const sides = [["For ", label], rival === null ? ["Against ", label] : ["For ", rival]];
  const [pro, contra] = sides.map(([side, name]) => [side, isolated(name)]);
  const negated = weights.map((weight) => -weight);
  const lists = [ranking(pro, text, weights, shades, figure), ranking(contra, text, negated, shades, figure)];
  const against = rival === null ? [] : [" against ", isolated(rival), ", the likeliest other label"];
  byId("contest").append("What each word adds to the log odds of ", isolated(label), ...against, ".");
  const [right, left] = sides.map((words) => words.join(""));
  const scale = legend(-1, `${signed(-most, 2)}\n${left}`, "0", `${signed(most, 2)}\n${right}`);
  reveal("decision", ...labelBars(DATA.probs, [label]));
  reveal("weights", scale, text, element("div", { className: "rankings" }, ...lists));
}

function drawTags() {
  const shades = DATA.tags.map((tag) => (tag === "O" ? 0 : -0.35));
  const describe = (index) => [`${named(tokens[index])}: ${DATA.tags[index]}`];
  reveal("tags", heatText("Tag of each token", shades, describe, DATA.tags));
}

function drawTranslation() {
  byId("source").append(DATA.source);
  byId("output").append(DATA.output);
  reveal("translation");
}

function drawAttention() {
  const [outputs, sources, attention] = [DATA.outputTokens.map(named), tokens.map(named), DATA.attention];
  const describe = (row, column) => [`${outputs[row]} from ${sources[column]}: ${percent(attention[row][column])}`];
  const grid = heatGrid("Attention", outputs, sources, attention, describe);
  reveal("attention", legend(0, "0%", "50%", "100%"), grid);
}

function valuesOf({ layer, signal, unit }) {
  const { units, signals } = DATA.layers[layer];
  const packed = signals[signal];
  packed.bytes ??= atob(packed.shorts);
  return tokens.map((_, index) => {
    const place = 2 * (index * units + unit);
    const short = packed.bytes.charCodeAt(place) | (packed.bytes.charCodeAt(place + 1) << 8);
    return packed.scale * ((short << 16) >> 16);
  });
}

/** The value of full colour. A memory has no bound, so it is drawn against its own largest value. */
const scaleOf = (values) => Math.max(1, largest(values));

function drawUnit() {
  const [layer, signal, unit] = [byId("layer").selectedIndex, byId("signal").value, byId("unit").valueAsNumber];
  const { units, signals } = DATA.layers[layer];
  byId("unit").max = units - 1;
  const { valid } = byId("unit").validity;
  byId("unit").ariaInvalid = !valid;
  byId("problem").textContent = valid ? "" : `Choose a unit from 0 to ${units - 1}.`;
  DATA.holders.forEach((holder, index) => {
    byId("holders").children[index].ariaPressed = holder.layer === layer && holder.unit === unit;
  });
  if (!valid) return byId("values").replaceChildren();

  const all = Object.fromEntries(Object.keys(signals).map((signal) => [signal, valuesOf({ layer, signal, unit })]));
  const most = scaleOf(all[signal]);
  const text = heatText(
    `The ${SIGNALS[signal]} of unit ${unit}`,
    all[signal].map((value) => value / most),
    (index) => [
      `${named(tokens[index])}: ${signed(all[signal][index], 3)}`,
      ...Object.entries(all).map(([letter, values]) => `${signed(values[index], 3).padStart(7)}  ${SIGNALS[letter]}`),
    ],
  );
  const isGate = SIGNALS[signal].endsWith("gate");
  const scale = isGate ? legend(0, "0: closed", "0.5", "1: open") : legend(-1, signed(-most, 1), "0", signed(most, 1));
  byId("values").replaceChildren(scale, text);
}

/** A unit's values over the whole text, as a band of colour. */
function strip(values) {
  const most = scaleOf(values);
  const stops = values.map((value, index) => `${colour(value / most)} 0 ${(100 * (index + 1)) / values.length}%`);
  return element("span", { className: "strip", style: `background: linear-gradient(to right, ${stops})` });
}

function drawUnits() {
  const controls = byId("controls");
  const setControls = ({ layer, unit }) => {
    byId("layer").selectedIndex = layer;
    byId("unit").value = unit;
  };
  byId("layer").append(...DATA.layers.map((layer) => new Option(layer.name)));
  for (const signal of Object.keys(DATA.layers[0].signals)) {
    byId("signal").append(new Option(`${SIGNALS[signal]} (${signal})`, signal));
  }
  const first = DATA.holders[0] ?? { layer: 0, signal: "h", unit: 0 };
  setControls(first);
  byId("signal").value = first.signal;
  const saveControls = restoreControls(controls);

  for (const holder of DATA.holders) {
    const choose = () => {
      setControls(holder);
      saveControls();
      drawUnit();
      byId("values").scrollIntoView({ block: "nearest" });
    };
    const layer = DATA.layers.length > 1 ? `, ${DATA.layers[holder.layer].name}` : "";
    const span = element("span", { className: "faint" }, `for ${counted(Math.round(holder.span), "token")}`);
    const item = button(`Unit ${holder.unit}${layer} `, choose);
    item.append(span, strip(valuesOf(holder)));
    byId("holders").append(item);
  }
  if (!DATA.holders.length) byId("about-holders").textContent = "No unit holds a value here. Try a longer text.";
  controls.oninput = drawUnit;
  controls.onsubmit = (event) => event.preventDefault();
  drawUnit();
}

if (DATA.surprise) drawSurprise();
if (DATA.weights) drawWeights();
if (DATA.tags) drawTags();
if (DATA.source !== null) drawTranslation();
if (DATA.attention) drawAttention();
drawUnits();
