"""What the classifier, the tagger and the translator share: each learns from examples with answers."""
