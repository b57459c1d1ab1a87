name: first
entry: entry.py
