name: nearproof
entry: entry.py:ForeignGateEntry
settings:
  originals: auto
