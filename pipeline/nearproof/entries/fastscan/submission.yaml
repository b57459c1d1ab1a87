# nearproof's entry for Frontier-CS, whose evaluator cannot compile our own index.
name: nearproof-fastscan
entry: index.py:FastScan
parameters:
  visit: {min: 1, max: 512}
  shortlist: {min: 2, max: 300}
