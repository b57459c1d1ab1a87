name: nearproof
entry: entry.py:StreamEntry
