"""What the kinds that ask for nearest neighbours share: entries, probes, results and verdicts."""
