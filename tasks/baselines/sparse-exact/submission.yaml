name: sparse-exact
entry: index.py:InvertedIndex
