"""How a language model is trained."""
