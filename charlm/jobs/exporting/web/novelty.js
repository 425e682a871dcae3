// The Bloom filter of the corpus's sequences. It may mistake a new text for a copy, never a copy for new.
// Unless the export has its corpus, the filter is so coarse that a third of all texts match, so it confirms no guess.

// The constants of BLAKE2b, from RFC 7693.
const BLAKE_START = [
  0x6a09e667f3bcc908n, 0xbb67ae8584caa73bn, 0x3c6ef372fe94f82bn, 0xa54ff53a5f1d36f1n,
  0x510e527fade682d1n, 0x9b05688c2b3e6c1fn, 0x1f83d9abfb41bd6bn, 0x5be0cd19137e2179n,
];
const BLAKE_ORDERS = [
  "0123456789abcdef", "ea489fd61c02b753", "b8c052fdae367194", "7931dcbe265a40f8", "905724afe1bc683d",
  "2c6a0b834d75fe19", "c51fed4a0763928b", "db7ec13950f4862a", "6fe9b308c2d714a5", "a2847615fb9e3cd0",
].map((order) => Array.from(order, (digit) => parseInt(digit, 16)));
const BLAKE_LANES = [
  [0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15],
  [0, 5, 10, 15], [1, 6, 11, 12], [2, 7, 8, 13], [3, 4, 9, 14],
];

/** The 16-byte BLAKE2b digest of the bytes, as four 32-bit words. */
function blake2b(bytes) {
  const padded = new Uint8Array(128 * Math.max(1, Math.ceil(bytes.length / 128)));
  padded.set(bytes);
  const hash = BigUint64Array.from(BLAKE_START);
  hash[0] ^= 0x01010010n;
  const work = new BigUint64Array(16); // storing in it wraps to 64 bits
  const mix = (a, b, c, d, word, first, second) => {
    work[a] += work[b] + word;
    work[d] ^= work[a];
    work[d] = (work[d] >> first) | (work[d] << (64n - first));
    work[c] += work[d];
    work[b] ^= work[c];
    work[b] = (work[b] >> second) | (work[b] << (64n - second));
  };
  for (let start = 0; start < padded.length; start += 128) {
    const block = new BigUint64Array(padded.buffer, start, 16);
    work.set([...hash, ...BLAKE_START]);
    work[12] ^= BigInt(Math.min(bytes.length, start + 128));
    if (start + 128 === padded.length) work[14] = ~work[14];
    for (let round = 0; round < 12; round++) {
      const order = BLAKE_ORDERS[round % 10];
      BLAKE_LANES.forEach(([a, b, c, d], lane) => {
        mix(a, b, c, d, block[order[2 * lane]], 32n, 24n);
        mix(a, b, c, d, block[order[2 * lane + 1]], 16n, 63n);
      });
    }
    for (let index = 0; index < 8; index++) hash[index] ^= work[index] ^ work[index + 8];
  }
  return new Uint32Array(hash.buffer, 0, 4);
}

const fingerprints = MODEL.fingerprints && fromBase64(MODEL.fingerprints);

function isInCorpus(sequence) {
  return blake2b(utf8Of(sequence)).every((word) => fingerprints[(word >>> 3) % fingerprints.length] & (1 << (word & 7)));
}
