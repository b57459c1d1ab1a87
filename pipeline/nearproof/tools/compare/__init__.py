"""`nearproof compare`: which of two submissions is faster at the same recall."""
