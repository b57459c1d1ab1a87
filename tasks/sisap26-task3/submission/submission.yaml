# nearproof has no sparse index of its own. This is the library that won the task.
name: seismic
entry: index.py:Seismic
# Only this platform has a wheel. On any other, the entry says what is needed.
requirements: ['pyseismic-lsr==0.5.4; platform_machine == "x86_64"']

settings: {n_postings: 3500, centroid_fraction: 0.1, max_fraction: 6}

parameters:
  query_cut: {min: 1, max: 60}
  heap_factor: {min: 0.0, max: 1.0}

# The lists of a query's `query_cut` heaviest terms are visited. A block of one is skipped if its
# summary scores under `heap_factor` times the k-th best so far.
probes:
  - {query_cut: 60, heap_factor: 0.0}
  - {query_cut: 40, heap_factor: 0.3}
  - {query_cut: 30, heap_factor: 0.5}
  - {query_cut: 20, heap_factor: 0.7}
  - {query_cut: 20, heap_factor: 0.9}
  - {query_cut: 12, heap_factor: 0.5}
  - {query_cut: 12, heap_factor: 0.7}
  - {query_cut: 12, heap_factor: 0.9}
  - {query_cut: 8, heap_factor: 0.5}
  - {query_cut: 8, heap_factor: 0.7}
  - {query_cut: 8, heap_factor: 0.9}
  - {query_cut: 5, heap_factor: 0.5}
  - {query_cut: 5, heap_factor: 0.8}
  - {query_cut: 3, heap_factor: 0.5}
  - {query_cut: 3, heap_factor: 0.8}
