// The views of a classifier, a tagger and a translator. They answer as the text is typed.

const MOST_LINES = 500;
const NOTHING_KNOWN = "The model knows nothing in this text.";

const remark = (text) => element("p", { className: "faint" }, text);
const listed = (names) => names.slice(0, 30).join(", ") + (names.length > 30 ? `, and ${names.length - 30} more` : "");

/** Each view gives the elements that show an answer, and a summary for the status line. */
function classified({ label, labels = label === null ? [] : [label], probs }) {
  if (!labels.length && !info.multiLabel) return [[remark(NOTHING_KNOWN)], NOTHING_KNOWN];
  const explanation = info.multiLabel ? [remark("A text can have several labels, or none. Each is judged alone.")] : [];
  const summary = labels.map((each) => `${each} ${percent(probs[each])}`).join(", ") || "No label fits.";
  return [[...labelBars(Object.entries(probs), labels), ...explanation], summary];
}

function marked(text, label, caption) {
  const mark = element("mark", {}, text, info.hasSpans ? "\u00a0" : "", element("small", {}, isolated(caption)));
  // Steps of the golden angle keep the hues of any number of labels apart.
  mark.style.setProperty("--hue", 215 + 137.5 * info.labels.indexOf(label));
  return mark;
}

function tagged({ text, tokens, tags, spans }) {
  const line = element("p", { className: info.hasSpans ? "tagged" : "tagged tokens", dir: "auto" });
  if (!info.hasSpans) {
    line.append(...tokens.map((token, index) => marked(token, tags[index], tags[index])));
    return [[line], `Tagged ${counted(tokens.length, "token")}.`];
  }
  const characters = Array.from(text); // offsets count code points
  let shownUpTo = 0;
  for (const { start, end, label, text, prob } of spans) {
    line.append(characters.slice(shownUpTo, start).join(""), marked(text, label, `${label} ${percent(prob)}`));
    shownUpTo = end;
  }
  line.append(characters.slice(shownUpTo).join(""));
  return [[line], spans.length ? `Found ${listed(spans.map((span) => span.text))}.` : "Nothing was found."];
}

function translated({ source, text, finish, hyps }) {
  const heading = element("h3", { className: "faint", dir: "auto" }, source);
  if (text === null) return [[heading, remark(NOTHING_KNOWN)], NOTHING_KNOWN];
  const copier = (text) => copyButton(() => text);
  const bar = ({ text, score }, rank) => probabilityBar(text, Math.exp(score), rank === 0, copier(text));
  const cut = finish === "length" ? [remark("The best output was cut at the length limit.")] : [];
  return [[heading, element("ol", {}, ...hyps.map(bar)), ...cut], text];
}

const view = {
  classifier: { method: "classify", options: {}, draw: classified, verb: "Classify", asks: "Text" },
  tagger: { method: "tag", options: { unit: "paragraph" }, draw: tagged, verb: "Tag", asks: "Text" },
  translator: { method: "translate", options: { n: 5 }, draw: translated, verb: "Convert", asks: "One text per line" },
}[info.kind];
const hasFeatures = Boolean(info.features?.length);
const hint = hasFeatures
  ? `Type a text and its features, with semicolons between them. The features are: ${listed(info.features)}.`
  : `The answer appears here as you type.${info.labels.length ? ` The labels are: ${listed(info.labels)}.` : ""}`;

function texts() {
  const features = byId("features").value.trim();
  if (hasFeatures && !features) return [];
  const all = info.kind === "classifier" ? [field.value] : field.value.split("\n");
  return all.filter((text) => text.trim()).map((text) => (hasFeatures ? `${text}\t${features}` : text));
}

function answer() {
  const all = texts();
  run(async (signal) => {
    // The last answer stays until the first new one comes, so that typing does not make the page flicker.
    const stale = [...results.children];
    const dropStale = () => stale.splice(0).forEach((each) => each.remove());
    let outcome = "";
    try {
      if (all.length > MOST_LINES) throw new Error(`This page takes up to ${MOST_LINES} lines. Use fewer.`);
      if (!all.length) results.append(remark(hint));
      for (const [index, text] of all.entries()) {
        const [parts, summary] = view.draw(await backend.call(view.method, text, view.options, signal));
        dropStale();
        results.append(element("div", { className: "answer" }, ...parts));
        showProgress((index + 1) / all.length);
        outcome = index ? `Answered ${counted(index + 1, "line")}.` : summary;
      }
    } finally {
      if (!signal.aborted || !task) dropStale();
    }
    return outcome;
  });
}

byId("text-label").textContent = view.asks;
byId("submit").textContent = view.verb;
byId("features-field").hidden = !hasFeatures;
restoreControls(form);
form.onsubmit = answer;
whenTyped(answer);
answer();
