name: julia-exact
command: ["JULIA_PROJECT=. julia --threads auto task1.jl {size}"]
mounts:
  dataset: /data2024/base-n={size}.h5
  queries: /data2024/queries.h5
  results: /results-task1
