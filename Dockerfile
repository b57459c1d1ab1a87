# The image that every stage runs in. `nearproof run` builds it for you: see docs/install.md.
#
# It keeps to what the classic builder knows, which has no secret mounts. So the compiler and the
# user's pip settings live in build stages, and the last stage copies only what those produced.

ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS interpreter
# The environment itself is left to the submission. Our packages follow it on the path, so a
# submission that needs another version of one gets it.
RUN apt-get update -o Acquire::Languages=none --error-on=any \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv --without-pip /opt/venv \
    && cd /opt/venv/lib/python3*/site-packages \
    && printf '%s\n' /opt/nearproof/pipeline /opt/dependencies > nearproof.pth \
    && printf '%s\n' '#!/opt/venv/bin/python' 'from nearproof.cli import main' 'main()' > /opt/venv/bin/nearproof \
    && chmod 755 /opt/venv/bin/nearproof


FROM interpreter AS toolchain
RUN apt-get update -o Acquire::Languages=none --error-on=any \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends g++ libpython3-dev make python3-venv \
    && python3 -m venv /opt/tools
ENV PATH=/opt/tools/bin:$PATH PIP_CONFIG_FILE=/pip/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY requirements/pip /pip
COPY requirements/build.txt /requirements/
RUN pip install --require-hashes --no-compile --requirement /requirements/build.txt


FROM toolchain AS dependencies
COPY requirements/runtime.txt /requirements/
RUN pip install --require-hashes --target /opt/dependencies --requirement /requirements/runtime.txt


FROM dependencies AS submission
# Kept in the environment, because the classic builder fails after a COPY that changes nothing.
COPY requirements/submission.txt /opt/venv/requirements.txt
# pip says the same of a package that does not exist and of an index that does not answer. If one
# of ours can still be fetched, the requirements are at fault, and status 65 says so.
RUN pip --python /opt/venv/bin/python install --requirement /opt/venv/requirements.txt \
    || { pip download --quiet --no-deps --dest /tmp/control threadpoolctl && exit 65; }


FROM toolchain AS native
COPY CMakeLists.txt /source/
COPY pipeline/native /source/pipeline/native
RUN cmake -S /source -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release \
        -DPython_EXECUTABLE=/opt/tools/bin/python -Dnanobind_ROOT="$(python -m nanobind --cmake_dir)" \
    && cmake --build /build \
    && cmake --install /build --strip --prefix /opt/native


# From what changes least to what changes most.
FROM interpreter
CMD ["nearproof", "--help"]
COPY --from=dependencies /opt/dependencies /opt/dependencies
# A stage starts in this copy of the empty environment, which no requirement has touched.
RUN mkdir /opt/nearproof && cp --archive /opt/venv /opt/nearproof/venv
COPY requirements/submission.txt /opt/nearproof/venv/requirements.txt
COPY --from=submission /opt/venv /opt/venv
COPY --from=native /opt/native /opt/nearproof/pipeline
COPY tasks /opt/nearproof/tasks
COPY pipeline/nearproof /opt/nearproof/pipeline/nearproof
# The root is read-only at run time, so Python could never cache its bytecode there.
RUN python3 -m compileall -q /opt/nearproof/pipeline && chmod -R a+rX /opt/nearproof
# Last, so that the step above runs none of the submission's programs.
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp USER=nearproof LANG=C.UTF-8
