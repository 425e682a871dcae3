"""The torch twins of `charlm.layers`."""
