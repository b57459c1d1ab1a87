name: c-extension
entry: index.py:Scan
build: [make]
