name: faiss-ivf
entry: index.py:Ivf
