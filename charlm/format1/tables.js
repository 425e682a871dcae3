// The two tables of format version 1: vectors for frequent n-grams, and the recall table.

const { ngramOrders, recallOrders } = MODEL.version1;
const [GRADES, HITS, KEYS_PER_TAG] = [32, 2n ** 25n, 4n];
const ngramRows = new Map(Array.from(weights.ngram_keys ?? [], (key, row) => [key, row]));

/** The key of the last n tokens, by n. EOS fills the places before an EOS. */
function keysOf(context) {
  const keys = [0n];
  for (let back = 0, isOpen = true; back < Math.max(...ngramOrders, ...recallOrders); back++) {
    const token = isOpen ? (context[back] ?? EOS) : EOS;
    keys.push(BigInt.asUintN(40, (keys[back] + BigInt(token + 1)) * 5184449n));
    isOpen = token !== EOS;
  }
  return keys;
}

/** The token that the recall table has for a key, and its grade, which is 0 for a miss. */
function recalled(key) {
  const [entries, tag] = [weights.recall_entries, (key / KEYS_PER_TAG) * HITS];
  let [low, high] = [0, entries.length - 1];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (entries[middle] < tag) low = middle + 1;
    else high = middle;
  }
  const hit = entries[low] - tag < HITS - 1n ? Number(entries[low] - tag) : 0;
  return { token: Math.floor(hit / GRADES), grade: hit % GRADES };
}

/** Add the tables' vectors to `vector`. It gives the token that the recall table expects, and its logit's boost. */
function addOldVectors(vector, context) {
  const keys = keysOf(context);
  for (const order of ngramOrders) addRow(vector, weights.ngram_vectors, ngramRows.get(keys[order]) ?? 0);
  if (!recallOrders.length) return null;
  const hits = recallOrders.map((order) => recalled(keys[order]));
  const { token } = hits.reduce((shorter, hit) => (hit.grade ? hit : shorter));
  const clues = hits.map((hit, index) => (2 * index + Number(hit.token === token)) * GRADES + hit.grade);
  for (const row of [...clues, 2 * GRADES * hits.length + token]) addRow(vector, weights.recall_vectors, row);
  return { token, boost: clues.reduce((sum, clue) => sum + weights.recall_bias[clue], 0) };
}
