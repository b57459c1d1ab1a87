name: nearproof
entry: entry.py:FilterEntry
