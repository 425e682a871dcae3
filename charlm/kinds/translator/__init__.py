"""The translator: an encoder, a decoder that attends to it, and a beam search."""
