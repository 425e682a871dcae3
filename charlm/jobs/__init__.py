"""Jobs built on a trained model."""
