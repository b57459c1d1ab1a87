"""Exact search for the LAION tasks, with its loop in C."""

from ctypes import c_int64
from pathlib import Path

import numpy as np
from numpy.ctypeslib import load_library, ndpointer

_FLOATS, _IDS = ndpointer(np.float32, flags="C"), ndpointer(np.int64, flags="C")
_scan = load_library("libscan", Path(__file__).parent).scan
_scan.argtypes = [_FLOATS, c_int64, _FLOATS, c_int64, c_int64, c_int64, _FLOATS, _IDS]
_scan.restype = None


class Scan:
    def __init__(self, dim):
        self.dim = dim

    def add(self, xb):
        self.xb = np.ascontiguousarray(xb, np.float32)

    def search(self, xq, k):
        distances, ids = np.empty((len(xq), k), np.float32), np.empty((len(xq), k), np.int64)
        _scan(self.xb, len(self.xb), xq, len(xq), self.dim, k, distances, ids)
        return distances, ids
