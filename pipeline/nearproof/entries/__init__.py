"""Our own entries and the faiss baselines. No judge imports them."""
