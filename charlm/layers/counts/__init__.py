"""What is counted, not learnt: what followed each context in the corpus, and in the text just read."""
