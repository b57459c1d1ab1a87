# Exact search. Its package is compiled into ~/.julia as it starts.
using PlainHDF5

function search(base, queries, k)
    knns = Matrix{Int32}(undef, k, size(queries, 2))
    dists = Matrix{Float32}(undef, size(knns))
    Threads.@threads for q in axes(queries, 2)
        distances = 1 .- base' * queries[:, q]
        knns[:, q] = partialsortperm(distances, 1:k)
        dists[:, q] = distances[knns[:, q]]
    end
    knns, dists
end

function task1(dbsize; k=30)
    buildtime = @elapsed base = read_vectors("data2024/base-n=$dbsize.h5")
    queries = read_vectors("data2024/queries.h5")
    querytime = @elapsed knns, dists = search(base, queries, k)
    file = joinpath(mkpath(joinpath("results-task1", dbsize, "run")), "exact-k=$k.h5")
    save(file; knns, dists, algo="julia-exact", params="full scan", size=dbsize, buildtime, querytime)
    println("compiled in ", dirname(Base.find_all_in_cache_path(Base.PkgId(PlainHDF5))[1]))
end

task1(only(ARGS))
