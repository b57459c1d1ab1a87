name: faiss-hnsw
entry: index.py:Hnsw
