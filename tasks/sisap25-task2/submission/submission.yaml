name: nearproof
entry: entry.py:GraphEntry
