ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev libhdf5-dev
COPY exact.c /
RUN gcc -O3 -ffast-math -static -I/usr/include/hdf5/serial -o /exact /exact.c \
    -lhdf5_serial -lsz -laec -lz -lm

# One static program: no shell, no Python.
FROM scratch
COPY --from=build /exact /exact
