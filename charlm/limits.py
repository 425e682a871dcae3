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
