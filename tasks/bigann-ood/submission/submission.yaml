name: nearproof
entry: entry.py:ForeignGateEntry
