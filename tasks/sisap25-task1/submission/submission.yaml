name: nearproof
entry: entry.py:GateEntry
settings:
  originals: auto
