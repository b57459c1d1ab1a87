name: faiss-lsh
entry: index.py:Lsh
