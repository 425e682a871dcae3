"""The tagger: a tag for each token of a sentence, and the spans that the tags mark."""
