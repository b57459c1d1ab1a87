name: faiss-ivfpq
entry: index.py:IvfPq
