"As much of HDF5's C library as an entry needs."
module PlainHDF5

export read_vectors, save

const LIB = joinpath(Sys.BINDIR, "..", "lib", "libhdf5.so")
const Id = Int64
const TYPES = Dict(
    Float32 => :H5T_NATIVE_FLOAT_g,
    Float64 => :H5T_NATIVE_DOUBLE_g,
    Int32 => :H5T_NATIVE_INT_g,
    String => :H5T_C_S1_g,
)

checked(status) = status < 0 ? error("HDF5 failed") : status

function datatype(T)
    checked(@ccall LIB.H5open()::Cint)
    symbol = Libc.Libdl.dlsym(Libc.Libdl.dlopen(LIB), TYPES[T])
    type = @ccall LIB.H5Tcopy(unsafe_load(Ptr{Id}(symbol))::Id)::Id
    T == String && @ccall LIB.H5Tset_size(type::Id, typemax(Csize_t)::Csize_t)::Cint
    type
end

"The matrix `emb`, with a vector in each column."
function read_vectors(path)
    file = checked(@ccall LIB.H5Fopen(path::Cstring, 0::Cuint, 0::Id)::Id)
    dataset = checked(@ccall LIB.H5Dopen2(file::Id, "emb"::Cstring, 0::Id)::Id)
    space, shape = (@ccall LIB.H5Dget_space(dataset::Id)::Id), zeros(UInt64, 2)
    @ccall LIB.H5Sget_simple_extent_dims(space::Id, shape::Ptr{UInt64}, C_NULL::Ptr{UInt64})::Cint
    vectors, type = Matrix{Float32}(undef, shape[2], shape[1]), datatype(Float32)
    checked(@ccall LIB.H5Dread(dataset::Id, type::Id, 0::Id, 0::Id, 0::Id, vectors::Ptr{Cvoid})::Cint)
    vectors
end

"Writes each value as a dataset, scalars too, as JLD2's `jldsave` does."
function save(path; values...)
    file = checked(@ccall LIB.H5Fcreate(path::Cstring, 2::Cuint, 0::Id, 0::Id)::Id)
    for (key, value) in values
        shape = value isa Array ? UInt64[reverse(size(value))...] : UInt64[]
        space = @ccall LIB.H5Screate_simple(length(shape)::Cint, shape::Ptr{UInt64}, C_NULL::Ptr{UInt64})::Id
        type = datatype(value isa String ? String : eltype(value))
        dataset = checked(@ccall LIB.H5Dcreate2(file::Id, key::Cstring, type::Id, space::Id, 0::Id, 0::Id, 0::Id)::Id)
        GC.@preserve value begin
            buffer = value isa Array ? value : [value isa String ? pointer(value) : value]
            checked(@ccall LIB.H5Dwrite(dataset::Id, type::Id, 0::Id, 0::Id, 0::Id, buffer::Ptr{Cvoid})::Cint)
        end
        @ccall LIB.H5Dclose(dataset::Id)::Cint
    end
    checked(@ccall LIB.H5Fclose(file::Id)::Cint)
end

end
