// A language model's view: samples that can be kept, copied and continued, and completions of the prompt.

const MOST_BATCHES = 20;
const PASSAGE_LENGTHS = [300, 1000, 3000];
const LONGEST_LINE = 80; // characters. A longer sample has its buttons below it.
const WORD = /[\p{L}\p{M}\p{N}_]+/gu;
const LAST_WORD = new RegExp(`$(?<=((?:${WORD.source}(?:['’]${WORD.source})*['’]?)?))`, "u");

const savedBatches = storedValue("sessionStorage", `${PAGE_ID} batches`);
const savedKept = storedValue("localStorage", `${info.name} kept`);
/** The results of each press of Generate, the newest first. */
let batches = savedBatches.read() ?? [];
let kept = savedKept.read() ?? [];

/** The prompt in the letter case that the model knows, so that a lower-case model reads "Mar" as "mar". */
async function respelled(prompt, signal) {
  const spellings = new Map();
  for (const piece of await backend.unknown(prompt, signal)) {
    spellings.set(piece, null);
    for (const other of new Set([piece.toLowerCase(), piece.toUpperCase()])) {
      if (other !== piece && !(await backend.unknown(other, signal)).length) spellings.set(piece, other);
    }
  }
  const text = prompt.replace(info.tokenizer === "word" ? WORD : /./gsu, (piece) => spellings.get(piece) ?? piece);
  const noteOn = ([piece, other]) =>
    other ? `“${piece}” is read as “${other}”.` : `The model does not know “${piece}”.`;
  return { text, note: [...spellings].slice(0, 3).map(noteOn).join(" ") };
}

let suggesting = null;

/** While an IME is composing, the last Hangul syllable may still change, and so is no unknown character yet. */
async function suggest({ isComposing: composing = false } = {}) {
  const [typed, label] = [field.value, byId("label").value || undefined];
  suggesting?.abort();
  const { signal } = (suggesting = new AbortController());
  try {
    const { text, note } = await respelled(typed, signal);
    if (!composing) byId("unknown").textContent = note;
    const { completions } = await backend.call("complete", text, { k: 5, label, composing }, signal);
    const choices = completions.map((word) => button(isolated(word.text), () => accept(typed, text, word.text)));
    byId("completions").replaceChildren(...choices);
  } catch {
    // Generate reports whatever is wrong.
    if (!signal.aborted) byId("completions").replaceChildren();
  }
}

/** A completion is the whole word, so it replaces the part that was typed. */
function accept(typed, text, word) {
  const before = text.slice(0, text.length - LAST_WORD.exec(text)[1].length).replace(/[.,;:!?]$/, "$& ");
  field.blur(); // ends any composition
  if (field.value === typed) field.value = before + word + (info.isList ? "" : " ");
  field.focus();
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

function toggleKept(text) {
  // Another tab may have changed the list.
  const others = (savedKept.read() ?? kept).filter((each) => each !== text);
  kept = kept.includes(text) ? others : [...others, text];
  savedKept.write(kept);
  drawKept();
}

function drawKept() {
  const items = kept.map((text) => {
    const remove = () => {
      toggleKept(text);
      byId("kept-title").focus();
    };
    const buttons = [copyButton(() => text), button("Remove", remove, { className: "quiet" })];
    return element("li", { className: isPassage(text) ? "sample passage" : "sample" }, isolated(text), ...buttons);
  });
  byId("kept").replaceChildren(...items);
  byId("kept-title").textContent = `Kept (${kept.length})`;
  byId("none-kept").hidden = kept.length;
  byId("copy-kept").hidden = !kept.length;
  batches.flatMap((batch) => batch.samples).forEach(redraw);
}

const isPassage = (text) => text.length > LONGEST_LINE || text.includes("\n");
const redrawers = new WeakMap();
const redraw = (sample) => redrawers.get(sample)();

function sampleItem(sample, batch) {
  const text = isolated("");
  const label = element("span", { className: "faint label" });
  const more = button("Continue", () => extend(sample, batch), { className: "quiet" });
  const star = button("", () => toggleKept(sample.text), { className: "quiet star", title: "Keep" });
  const item = element("li", {}, text, label, more, star);
  item.append(copyButton(() => sample.text));
  redrawers.set(sample, () => {
    const prompt = sample.text.startsWith(batch.prompt) ? batch.prompt : "";
    const isKept = kept.includes(sample.text);
    text.replaceChildren(element("b", {}, prompt), sample.text.slice(prompt.length));
    label.textContent = batch.label ? "" : sample.label;
    Object.assign(star, { textContent: isKept ? "★" : "☆", ariaPressed: isKept });
    star.ariaLabel = `Keep ${sample.text.slice(0, LONGEST_LINE)}`;
    more.hidden = !DATA.isProse && !isPassage(sample.text) && (info.isList || sample.finish !== "length");
    item.className = `sample${more.hidden ? "" : " passage"}${sample.finish === "eos" ? "" : " cut"}`;
  });
  redraw(sample);
  return item;
}

/** Each batch states its own settings, because the controls may have changed since. */
function batchSection(batch) {
  const { label, temperature, novel } = batch;
  const settings = [label && `Label ${label}`, `Variety ${temperature}`, novel && "No copies"].filter(Boolean);
  const list = element("ul", {}, ...batch.samples.map((sample) => sampleItem(sample, batch)));
  return element("div", {}, element("h3", { className: "faint" }, settings.join(" · ")), list);
}

function generate() {
  const [unit, count] = byId("amount").value.split(" ");
  const temperature = byId("temperature").valueAsNumber;
  const n = unit === "samples" && temperature ? Number(count) : 1;
  const length = unit === "characters" ? Number(count) : undefined;
  const [typed, label, novel] = [field.value, byId("label").value || undefined, byId("novel").checked];
  return run(async (signal) => {
    const { text: prompt } = await respelled(typed, signal);
    const batch = { prompt, label, temperature, novel, samples: [] };
    const section = batchSection(batch);
    let sample = null;
    await backend.stream(n, { prompt, label, temperature, novel, length }, signal, (pieces) => {
      for (const { text, done, ...ending } of pieces) {
        if (!batch.samples.length) show(batch, section);
        if (!sample) {
          batch.samples.push((sample = { text: "" }));
          section.lastChild.append(sampleItem(sample, batch));
        }
        Object.assign(sample, { text: sample.text + text }, ending);
        if (done) sample = null;
      }
      batch.samples.forEach(redraw);
      showProgress(length ? (sample?.text.length - prompt.length) / length : batch.samples.length / n);
    });
    const found = batch.samples.length;
    if (found === n) return `Wrote ${counted(found, "result")}.`;
    return `${found ? `Found only ${found} of ${n}` : "Nothing new was found"}. Try more variety, or another start.`;
  });
}

function show(batch, section) {
  batches = [batch, ...batches].slice(0, MOST_BATCHES);
  results.prepend(section);
  results.children[MOST_BATCHES]?.remove();
}

/** Write on from the end of a sample. One that has ended goes on with the next line or paragraph. */
function extend(sample, { label, temperature, novel }) {
  const separator = sample.finish !== "eos" ? "" : info.unit === "paragraph" ? "\n\n" : "\n";
  const [prompt, length] = [sample.text + separator, PASSAGE_LENGTHS[0]];
  const options = { prompt, label: label ?? sample.label ?? undefined, temperature, novel, length };
  run(async (signal) => {
    let written = "";
    await backend.stream(1, options, signal, (pieces) => {
      for (const { text, finish } of pieces) Object.assign(sample, { text: (written += text), finish });
      redraw(sample);
      showProgress((written.length - prompt.length) / length);
    });
    return "Continued.";
  });
}

function setUpControls() {
  const noun = info.isList ? "" : ` ${info.unit}`;
  const counts = info.unit === "line" ? [1, 10, 50] : [1, 5];
  const samples = counts.map((n) => [`${n}${noun}${noun && n > 1 ? "s" : ""}`, `samples ${n}`]);
  const passages = info.isList ? [] : PASSAGE_LENGTHS.map((n) => [counted(n, "character"), `characters ${n}`]);
  byId("amount").append(...[...samples, ...passages].map((option) => new Option(...option)));
  byId("amount").value = DATA.isProse ? passages[0][1] : `samples ${info.unit === "line" ? 10 : 1}`;
  if (info.isList) byId("amount-label").textContent = "How many";
  byId("label").append(...info.labels.map((label) => new Option(label, label)));
  byId("text-label").textContent = "Start with (optional)";
  byId("submit").textContent = "Generate";
  if (info.isList) field.rows = 1;
  field.spellcheck = false;
  for (const id of ["sampling", "completions", "kept-box", "clear"]) byId(id).hidden = false;
  byId("label-field").hidden = !info.labels.length;
  byId("novel-field").hidden = !info.canBeNovel;
  // On a phone they start folded, so that the results are in view.
  byId("sampling").open = byId("kept-box").open = matchMedia("(min-width: 50rem)").matches;
  restoreControls(form);
}

const showTemperature = () => (byId("degrees").textContent = byId("temperature").valueAsNumber.toFixed(2));

setUpControls();
showTemperature();
results.append(...batches.map(batchSection));
drawKept();
byId("temperature").oninput = showTemperature;
byId("copy-kept").onclick = ({ target }) => copy(kept.join(kept.some(isPassage) ? "\n\n" : "\n"), target);
byId("clear").onclick = () => {
  stopTask();
  batches = [];
  results.replaceChildren();
};
form.onsubmit = generate;
// The field keeps the focus, and a phone its keyboard.
byId("completions").onmousedown = (event) => event.preventDefault();
whenTyped(suggest);
for (const event of ["pagehide", "visibilitychange"]) addEventListener(event, () => savedBatches.write(batches));
if (!batches.length) generate();
suggest();
