// Heat maps of a text and of attention, with their legends, tooltips and keyboard navigation.

/** For a shade from -1 to 1. */
const colour = (shade) => `rgb(var(${shade < 0 ? "--cool" : "--warm"}) / ${Math.abs(shade).toFixed(3)})`;

/** Control characters are spelt out, so that none is invisible or reorders the page. */
function shown(token) {
  const escape = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return token
    .replaceAll("\n", "↵")
    .replaceAll("\t", "⇥")
    .replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, escape);
}

const named = (token) => shown(token).trim() || token.replaceAll(/./g, "␣") || "<EOS>";

/** The colours from the shade `least` up to 1, over evenly spaced captions. */
function legend(least, ...captions) {
  const ramp = element("div");
  ramp.style.background = `linear-gradient(to right, ${[...new Set([least, 0, 1])].map(colour)})`;
  const ticks = element("div", {}, ...captions.map((caption) => element("span", { dir: "ltr" }, caption)));
  return element("div", { className: "legend faint" }, ramp, ticks);
}

const hasWords = DATA.tokens.some((token) => [...token.replace(/^<[A-Z]+>$|\n/g, "")].length > 1);

/** The tokens, each in its shade. Lines break between words, even where tokens are letters. */
function heatText(title, shades, describe, captions = null) {
  const text = element("div", { className: hasWords || captions ? "text spaced" : "text", dir: "auto" });
  Object.assign(text, { role: "listbox", ariaLabel: title, ariaOrientation: "horizontal" });
  let word = null;
  const cells = DATA.tokens.map((token, index) => {
    const cell = element("span", { className: "token", role: "option" }, shown(token));
    cell.style.background = colour(shades[index]);
    if (captions) cell.append(element("small", {}, ` ${captions[index]}`));
    word ??= text.appendChild(element("span", { className: "word", role: "none" }));
    word.append(cell);
    if (hasWords || /\s$/.test(token)) word = null;
    if (token.endsWith("\n")) text.append(element("br", { ariaHidden: true }));
    return cell;
  });
  return explorable(text, cells, describe);
}

function heatGrid(title, rowNames, columnNames, shades, describe) {
  const heading = (scope) => (name) => element("th", { scope }, name);
  const corner = element("span", { className: "unseen" }, "Output");
  const table = element("table", { role: "grid", ariaLabel: title });
  table.append(element("tr", {}, ...[corner, ...columnNames].map(heading("col"))));
  const cells = shades.flatMap((row, index) => {
    const own = row.map((shade) => element("td", { style: `background: ${colour(shade)}` }));
    table.append(element("tr", {}, heading("row")(rowNames[index]), ...own));
    return own;
  });
  const width = columnNames.length;
  const grid = element("div", { className: "grid" }, table);
  return explorable(grid, cells, (index) => describe(Math.floor(index / width), index % width));
}

const tips = new WeakMap();

/**
 * Make the cells one stop of the Tab key, with arrow keys between them (a roving tabindex).
 * `describe(index)` gives the lines of a cell's tooltip. The first is also its name for a screen reader.
 */
function explorable(box, cells, describe) {
  cells.forEach((cell, index) => {
    Object.assign(cell, { tabIndex: index ? -1 : 0, ariaLabel: describe(index)[0] });
    tips.set(cell, () => describe(index).join("\n"));
  });
  let current = 0;
  box.tabIndex = -1; // Firefox would make a scrolling box a stop of its own
  box.addEventListener("focusin", ({ target }) => {
    if (!tips.has(target)) return;
    cells[current].tabIndex = -1;
    current = cells.indexOf(target);
    target.tabIndex = 0;
    target.setAttribute("aria-describedby", "tip");
  });
  box.onkeydown = (event) => {
    if (event.altKey || event.metaKey) return;
    const right = getComputedStyle(box).direction === "rtl" ? -1 : 1;
    const move = {
      ArrowLeft: () => current - right,
      ArrowRight: () => current + right,
      ArrowUp: () => inNextLine(cells, current, -1),
      ArrowDown: () => inNextLine(cells, current, 1),
      Home: () => 0,
      End: () => cells.length - 1,
    }[event.key];
    if (!move) return;
    event.preventDefault();
    const cell = cells[move()];
    cell?.focus({ preventScroll: true });
    cell?.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  return box;
}

/** The cell that is most nearly above (`step` -1) or below (1) the one at `start`. */
function inNextLine(cells, start, step) {
  const from = cells[start].getBoundingClientRect();
  let best = null;
  for (let index = start + step; cells[index]; index += step) {
    const { top, left, right } = cells[index].getBoundingClientRect();
    if (Math.abs(top - from.top) < from.height / 2) continue;
    if (best && Math.abs(top - best.top) > from.height / 2) break;
    const distance = Math.abs(left + right - from.left - from.right);
    if (!best || distance < best.distance) best = { index, top, distance };
  }
  return best?.index ?? start;
}

function showTip(cell) {
  const tip = byId("tip");
  tip.hidden = !tips.has(cell);
  if (tip.hidden) return;
  tip.textContent = tips.get(cell)();
  const { top, bottom, left } = cell.getBoundingClientRect();
  const frame = cell.closest(".text, .grid").getBoundingClientRect();
  const fitsBelow = bottom + tip.offsetHeight + 6 < innerHeight;
  tip.style.left = `${Math.max(8, Math.min(left, document.documentElement.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${fitsBelow ? bottom + 6 : top - tip.offsetHeight - 6}px`;
  tip.hidden = bottom < Math.max(0, frame.top) || top > Math.min(innerHeight, frame.bottom);
}

// Not pointerover, which also fires when the arrow keys scroll the text under a resting pointer.
addEventListener("pointermove", ({ target }) => showTip(target));
addEventListener("focusin", ({ target }) => showTip(target));
addEventListener("focusout", () => showTip(null));
addEventListener("scroll", () => showTip(document.activeElement), { capture: true });
addEventListener("keydown", ({ key }) => key === "Escape" && showTip(null));
