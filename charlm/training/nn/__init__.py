"""The trainable torch versions of `charlm.layers`."""
