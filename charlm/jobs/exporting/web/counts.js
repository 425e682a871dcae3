// What followed a context in the corpus, and in the text just read. A context is a list of tokens, latest first.

const COUNTS = MODEL.counts;
const [LONGEST, RECENT_LONGEST, RECENT_ALL, TALLIES] = [0, 3, 4, 5];

const countedText = weights.counted_text ?? new Uint8Array(COUNTS.matchLimit);
const countedOrder = weights.counted_order ?? sortedPlaces();
const fading = COUNTS.fading.map((factor) => Float64Array.from({ length: COUNTS.matchLimit + 1 }, (_, gap) => factor ** gap));

/** Every place after the padding, by its context and then by place. A small corpus is quicker to sort than to fetch. */
function sortedPlaces() {
  const limit = COUNTS.matchLimit;
  const places = Array.from({ length: countedText.length - limit }, (_, index) => limit + index);
  return Int32Array.from(
    places.sort((first, second) => {
      let back = 1;
      while (back < limit && countedText[first - back] === countedText[second - back]) back++;
      return countedText[first - back] - countedText[second - back];
    }),
  );
}

function sharedLength(place, context, most) {
  let length = 0;
  while (length < most && countedText[place - 1 - length] === context[length]) length++;
  return length;
}

/** How many rows of the index sort before the context. */
function rowsBefore(context, length, fullMatchesToo) {
  let [low, high] = [0, countedOrder.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    const place = countedOrder[middle];
    const shared = sharedLength(place, context, length);
    if (shared === length ? fullMatchesToo : countedText[place - 1 - shared] < context[shared]) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The rows around those that match in full or, if there are more of those, rows spread evenly over them. */
function corpusMatches(context, length) {
  const first = rowsBefore(context, length, false);
  const full = rowsBefore(context, length, true) - first;
  const span = Math.max(full, COUNTS.neighbours);
  const matches = [];
  for (let pick = 0; pick < COUNTS.neighbours; pick++) {
    const row = first + Math.floor((full - span) / 2) + Math.floor((pick * span) / COUNTS.neighbours);
    if (row < 0 || row >= countedOrder.length) continue;
    matches.push({ token: countedText[countedOrder[row]], length: sharedLength(countedOrder[row], context, length) });
  }
  return matches;
}

function recentMatches(context) {
  const seen = Math.min(context.length, COUNTS.recent);
  const matches = [];
  for (let age = 0; age < seen - 1 && matches.length < COUNTS.mostRecent; age++) {
    const most = Math.min(seen - 1 - age, COUNTS.matchLimit);
    let length = 0;
    while (length < most && context[age + 1 + length] === context[length]) length++;
    if (length >= COUNTS.recentLeast) matches.push({ token: context[age], length, age });
  }
  return matches;
}

const longestOf = (matches) => matches.reduce((most, { length }) => Math.max(most, length), 0);

/** Each follower of the context with its `tallies` and `shares`, and the `mixed` vector that the network reads. */
function countsAfter(context) {
  const contextLength = Math.min(context.length, COUNTS.matchLimit);
  const [corpus, recent] = [corpusMatches(context, contextLength), recentMatches(context)];
  const [longest, recentLongest] = [longestOf(corpus), longestOf(recent)];
  const shortest = corpus.reduce((least, { length }) => Math.min(least, length), longest);

  const byToken = new Map();
  const totals = Array(TALLIES).fill(0);
  const count = (token, kind, weight) => {
    if (!byToken.has(token)) byToken.set(token, { token, tallies: Array(TALLIES).fill(0), shares: null });
    byToken.get(token).tallies[kind] += weight;
    totals[kind] += weight;
  };
  for (const { token, length } of corpus) {
    for (let kind = 0; kind < RECENT_LONGEST; kind++) count(token, kind, fading[kind][longest - length]);
  }
  const distinct = byToken.size;
  for (const { token, length, age } of recent) {
    count(token, RECENT_LONGEST, fading[RECENT_LONGEST][recentLongest - length]);
    count(token, RECENT_ALL, COUNTS.halfAge / (COUNTS.halfAge + age));
  }
  const followers = [...byToken.values()];
  for (const follower of followers) {
    follower.shares = follower.tallies.map((tally, kind) => tally / (totals[kind] + COUNTS.sharePrior));
  }

  const mixed = new Float32Array(weights.count_weight.length / WIDTH);
  let column = 0;
  for (const kind of COUNTS.mixedTallies) {
    for (const { token, shares } of followers) {
      for (let part = 0; shares[kind] && part < COUNTS.mixedWidth; part++) {
        mixed[column + part] += shares[kind] * weights.embedding[token * WIDTH + part];
      }
    }
    column += COUNTS.mixedWidth;
  }
  for (const length of [longest, shortest, recentLongest]) {
    mixed[column + COUNTS.lengthClass[length]] = 1;
    column += COUNTS.lengthClasses;
  }
  const sizes = [totals[LONGEST], distinct, totals[RECENT_LONGEST]].map((size) => Math.log1p(size) / 2);
  const peaks = COUNTS.mixedTallies.map((kind) => followers.reduce((peak, { shares }) => Math.max(peak, shares[kind]), 0));
  mixed.set([...sizes, ...peaks, Number(longest === contextLength)], column);
  return { followers, mixed };
}

/** Add to each follower's logit its features, each times the gain that the network gave it. */
function boost(logits, gains, followers) {
  for (const { token, tallies, shares } of followers) {
    for (let kind = 0; kind < TALLIES; kind++) {
      if (tallies[kind]) logits[token] += gains[kind] * Math.log1p(4 * tallies[kind]) + gains[TALLIES + kind] * shares[kind];
    }
  }
}
