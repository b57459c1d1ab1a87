"""`nearproof explain`: where a run's recall goes."""
