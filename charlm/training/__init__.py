"""Training, for any kind of model. torch is imported only once a run has passed its quick checks."""
