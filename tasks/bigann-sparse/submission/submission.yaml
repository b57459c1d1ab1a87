# nearproof has no sparse index of its own. sisap26-task3's submission explains these keys.
name: seismic
entry: index.py:Seismic
requirements: ['pyseismic-lsr==0.5.4; platform_machine == "x86_64"']

settings: {n_postings: 3500, centroid_fraction: 0.1, max_fraction: 6}

parameters:
  query_cut: {min: 1, max: 60}
  heap_factor: {min: 0.0, max: 1.0}

probes:
  - {query_cut: 60, heap_factor: 0.0}
  - {query_cut: 30, heap_factor: 0.5}
  - {query_cut: 20, heap_factor: 0.8}
  - {query_cut: 12, heap_factor: 0.7}
  - {query_cut: 12, heap_factor: 0.9}
  - {query_cut: 8, heap_factor: 0.7}
  - {query_cut: 8, heap_factor: 0.9}
  - {query_cut: 5, heap_factor: 0.8}
  - {query_cut: 4, heap_factor: 0.9}
  - {query_cut: 3, heap_factor: 0.9}
