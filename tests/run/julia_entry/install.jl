# Does what Pkg.instantiate() would, with no registry: the package goes into the user's depot.
using TOML

package = TOML.parsefile("PlainHDF5/Project.toml")
tree = "0"^40
entry = Dict("uuid" => package["uuid"], "version" => package["version"], "git-tree-sha1" => tree)
open("Manifest.toml", "w") do file
    TOML.print(file, Dict("manifest_format" => "2.0", "deps" => Dict("PlainHDF5" => [entry])))
end
slug = Base.version_slug(Base.UUID(package["uuid"]), Base.SHA1(tree))
cp("PlainHDF5", joinpath(mkpath(joinpath(DEPOT_PATH[1], "packages", "PlainHDF5")), slug))
