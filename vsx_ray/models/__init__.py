"""Vision-language models behind one primitive: the log-probs of continuations."""
