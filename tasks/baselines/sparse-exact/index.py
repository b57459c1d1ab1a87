from nearproof.entries.inverted import InvertedIndex

__all__ = ["InvertedIndex"]
