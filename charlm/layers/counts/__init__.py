"""What is counted from a corpus, not learnt."""
