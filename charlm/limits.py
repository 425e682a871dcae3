"""The largest inputs that charlm takes. docs/limits.md lists them."""

SEQUENCE_CHARACTERS = 2**27  # text8, one line of 100 million characters, fits
PROMPT_CHARACTERS = 1_000_000
VOCABULARY = 1_000_000
PARAMETERS = 500_000_000
HIDDEN = 8192
LAYERS = 16
COUNTED_TOKENS = 2**30
OVERLAPPING_TOKENS = 2**26  # of a corpus of overlapping chunks
LABELS = 10_000
SOURCE_CHARACTERS = 2000  # of a translator's source, and of its target
BEAM = 1000

# Of one request to `charlm serve`.
SERVED_BYTES = 2**20
SERVED_TEXTS = 1000
SERVED_CHARACTERS = 100_000  # of all its texts, and of one sample
SERVED_SAMPLES = 1000
SERVED_BEAM = 100
SERVED_TOP_LOGPROBS = 20
SERVED_PATTERN = 1000
SERVED_REPLY = 1_000_000  # characters of samples
SERVED_PROBABILITIES = 200_000
SERVED_SECONDS = 120
