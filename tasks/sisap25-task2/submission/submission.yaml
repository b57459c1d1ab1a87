name: nearproof
entry: entry.py:GateEntry
