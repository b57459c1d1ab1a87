name: faiss-flat
entry: index.py:Flat
