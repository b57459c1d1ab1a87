"""Finds a submission's probes, and shows that its gate will hold on queries it has not seen."""
