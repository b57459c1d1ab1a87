name: nearproof
entry: entry.py:SweepEntry
