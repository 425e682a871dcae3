"""The classifier: a recurrent network and a linear model over the same features, whose scores are added."""
