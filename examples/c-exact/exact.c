// A SISAP entry in C: it scans every vector, by dot product. Its index is the vectors as float32,
// so it suits small datasets only.
//
//     exact build DATASET INDEX
//     exact search INDEX QUERIES RESULTS K SIZE

#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
    hsize_t rows, dim;
    float *values;
} Matrix;

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "exact: failed to %s\n", what);
        exit(1);
    }
}

static double now_s(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static const char *path_in(const char *folder, const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static hid_t open_file(const char *path) {
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    require(file >= 0, "open a file");
    return file;
}

static hid_t create_file(const char *path) {
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    require(file >= 0, "create a file");
    return file;
}

static void read_dataset(hid_t file, const char *key, hid_t type, void *values) {
    hid_t dataset = H5Dopen2(file, key, H5P_DEFAULT);
    require(values && H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0, "read");
    H5Dclose(dataset);
}

// HDF5 converts whatever type the file has, float16 included.
static Matrix read_vectors(hid_t file) {
    hsize_t shape[2];
    hid_t space = H5Dget_space(H5Dopen2(file, "emb", H5P_DEFAULT));
    require(H5Sget_simple_extent_ndims(space) == 2, "find the matrix emb");
    H5Sget_simple_extent_dims(space, shape, NULL);
    Matrix matrix = {shape[0], shape[1], malloc(shape[0] * shape[1] * sizeof(float))};
    read_dataset(file, "emb", H5T_NATIVE_FLOAT, matrix.values);
    return matrix;
}

static void write_dataset(hid_t file, const char *key, hid_t type, hid_t space, const void *values) {
    hid_t dataset = H5Dcreate2(file, key, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    require(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0, "write");
    H5Dclose(dataset);
}

// Python evaluators read attributes, and the Julia one reads scalar datasets.
static void write_metadata(hid_t file, const char *key, hid_t type, const void *value) {
    hid_t scalar = H5Screate(H5S_SCALAR);
    hid_t attribute = H5Acreate2(file, key, type, scalar, H5P_DEFAULT, H5P_DEFAULT);
    require(H5Awrite(attribute, type, value) >= 0, "write");
    H5Aclose(attribute);
    write_dataset(file, key, type, scalar, value);
}

static void write_text(hid_t file, const char *key, const char *text) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);  // Evaluators skip a file with fixed-length text.
    write_metadata(file, key, type, &text);
}

static void build(const char *dataset, const char *index) {
    double started_s = now_s();
    Matrix base = read_vectors(open_file(dataset));
    double buildtime = now_s() - started_s;

    hid_t file = create_file(path_in(index, "index.h5"));
    hid_t space = H5Screate_simple(2, (hsize_t[]){base.rows, base.dim}, NULL);
    write_dataset(file, "emb", H5T_NATIVE_FLOAT, space, base.values);
    write_metadata(file, "buildtime", H5T_NATIVE_DOUBLE, &buildtime);
    require(H5Fclose(file) >= 0, "save the index");
}

// Fills `ids` (from 1) and `distances` (1 - dot) with the k nearest, in ascending order.
static void scan(Matrix base, const float *query, int k, int *ids, float *distances) {
    int found = 0;
    for (hsize_t row = 0; row < base.rows; row++) {
        float distance = 1;
        for (hsize_t i = 0; i < base.dim; i++) distance -= query[i] * base.values[row * base.dim + i];
        if (found == k && distance >= distances[k - 1]) continue;
        int place = found < k ? found++ : k - 1;
        for (; place > 0 && distances[place - 1] > distance; place--) {
            distances[place] = distances[place - 1];
            ids[place] = ids[place - 1];
        }
        distances[place] = distance;
        ids[place] = row + 1;
    }
}

static void search(const char *index, const char *query_file, const char *results, int k,
                   const char *size) {
    hid_t saved = open_file(path_in(index, "index.h5"));
    Matrix base = read_vectors(saved), queries = read_vectors(open_file(query_file));
    double buildtime;
    read_dataset(saved, "buildtime", H5T_NATIVE_DOUBLE, &buildtime);
    int *ids = malloc(queries.rows * k * sizeof(int));
    float *distances = malloc(queries.rows * k * sizeof(float));
    require(ids && distances, "allocate the results");

    double started_s = now_s();
    for (hsize_t q = 0; q < queries.rows; q++)
        scan(base, queries.values + q * queries.dim, k, ids + q * k, distances + q * k);
    double querytime = now_s() - started_s;

    // In C's row-major order, (queries, k) has the bytes of the rules' k x queries.
    hid_t file = create_file(path_in(results, "exact.h5"));
    hid_t space = H5Screate_simple(2, (hsize_t[]){queries.rows, k}, NULL);
    write_dataset(file, "knns", H5T_NATIVE_INT, space, ids);
    write_dataset(file, "dists", H5T_NATIVE_FLOAT, space, distances);
    write_text(file, "algo", "c-exact");
    write_text(file, "data", "clip768v2");
    write_text(file, "size", size);
    write_text(file, "params", "full scan");
    write_metadata(file, "buildtime", H5T_NATIVE_DOUBLE, &buildtime);
    write_metadata(file, "querytime", H5T_NATIVE_DOUBLE, &querytime);
    require(H5Fclose(file) >= 0, "save the results");
}

int main(int argc, char **argv) {
    if (argc == 4 && !strcmp(argv[1], "build")) {
        build(argv[2], argv[3]);
    } else if (argc == 7 && !strcmp(argv[1], "search")) {
        search(argv[2], argv[3], argv[4], atoi(argv[5]), argv[6]);
    } else {
        require(0, "understand the arguments");
    }
}
