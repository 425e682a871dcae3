// What the exported page and the inspect page share.

const byId = (id) => document.getElementById(id);

/** Children that are strings become text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A user's or a model's text, which must not turn the direction of the words around it. */
const isolated = (text) => element("bdi", {}, text);

const button = (text, onclick, properties) => element("button", { type: "button", onclick, ...properties }, text);

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Rounding never makes a doubt look like certainty. */
function percent(prob) {
  if (prob < 0.001) return "<0.1%";
  return prob > 0.999 ? ">99.9%" : `${(100 * prob).toFixed(1)}%`;
}

function probabilityBar(text, prob, isChosen, ...extras) {
  const bar = element("li", { className: isChosen ? "bar chosen" : "bar" }, isolated(text));
  bar.append(element("span", {}, percent(prob)), ...extras);
  bar.style.setProperty("--share", `${100 * prob}%`);
  return bar;
}

/** The likeliest of [label, probability] pairs. The others are folded away, but never a chosen one. */
function labelBars(probs, chosen) {
  const ranked = [...probs].sort((a, b) => b[1] - a[1]);
  const bars = ranked.map(([label, prob]) => probabilityBar(label, prob, chosen.includes(label)));
  const shown = Math.max(5, 1 + ranked.findLastIndex(([label]) => chosen.includes(label)));
  const others = bars.length > shown + 2 ? bars.splice(shown) : [];
  const list = element("ol", {}, ...bars);
  if (!others.length) return [list];
  const summary = element("summary", { className: "faint" }, counted(others.length, "more label"));
  return [list, element("details", {}, summary, element("ol", {}, ...others))];
}

/** A value in localStorage or sessionStorage. The page must also work where storage is forbidden or full. */
function storedValue(area, name) {
  const key = `charlm ${location.pathname} ${name}`;
  const attempt = (action) => {
    try {
      return action(window[area]);
    } catch {
      return null;
    }
  };
  return {
    read: () => attempt((storage) => JSON.parse(storage.getItem(key))),
    write: (value) => attempt((storage) => storage.setItem(key, JSON.stringify(value))),
  };
}

/**
 * Bring back a form's values after Back or a reload. The forms have autocomplete="off", because the browser would
 * restore them only after the output was drawn from the defaults. Returns the function that saves them.
 */
function restoreControls(form) {
  const saved = storedValue("sessionStorage", `${PAGE_ID} controls`);
  const controls = [...form.querySelectorAll("input, select, textarea")];
  const property = (control) => (control.type === "checkbox" ? "checked" : "value");
  saved.read()?.forEach((value, index) => (controls[index][property(controls[index])] = value));
  const save = () => saved.write(controls.map((control) => control[property(control)]));
  form.addEventListener("input", save);
  return save;
}
