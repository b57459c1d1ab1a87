# The image that every stage runs in. `nearproof run` builds it for you: see docs/install.md.
#
# It keeps to what the classic builder knows, which has no secret mounts. So the compiler and the
# user's pip settings live in build stages, and the image copies only what those produced. Logins
# are in no layer: /pip/logins.sh reads them from a build argument (sandbox/images/network.py).
#
# That builder also runs every stage up to its target, so the costly ones come last. A plain
# `docker build` runs them all. nearproof sends the engine that the host has compiled, and stops at
# `plain`, or at `with-requirements` if the submission has any.

ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS interpreter
# /opt/venv is left to the submission. Our packages follow it on the path, so a submission that
# needs another version of one gets it. A stage starts in the copy, which no requirement touches.
RUN apt-get update -o Acquire::Languages=none --error-on=any \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends libgomp1 python3 python3-pip-whl \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv --without-pip /opt/venv \
    && cd /opt/venv/lib/python3*/site-packages \
    && printf '%s\n' /opt/nearproof/pipeline /opt/dependencies > nearproof.pth \
    && printf '%s\n' '#!/opt/venv/bin/python' 'from nearproof.cli import main' 'main()' > /opt/venv/bin/nearproof \
    && chmod 755 /opt/venv/bin/nearproof \
    && mkdir /opt/nearproof && cp --archive /opt/venv /opt/nearproof/venv \
    && touch /opt/venv/requirements.txt && ln -s /opt/venv/requirements.txt /opt/nearproof/venv/


FROM interpreter AS dependencies
COPY requirements/pip /pip
COPY requirements/runtime.txt /requirements/
# The root is read-only at run time, so Python could never cache its bytecode there.
# SciPy's tests are a third of all the files, and each file slows every later step.
RUN [ ! -f /pip/logins.sh ] || . /pip/logins.sh; \
    PIP_CONFIG_FILE=/pip/pip.conf /opt/venv/bin/python "$(echo /usr/share/python-wheels/pip-*.whl)/pip" install \
        --no-cache-dir --disable-pip-version-check --no-compile --require-hashes \
        --target /opt/dependencies --requirement /requirements/runtime.txt \
    && find /opt/dependencies/scipy -name tests -prune -exec rm -r {} + \
    && python3 -m compileall -q -j 0 -x /tests/ /opt/dependencies


FROM interpreter AS libraries
CMD ["nearproof", "--help"]
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp USER=nearproof LANG=C.UTF-8
COPY --from=dependencies /opt/dependencies /opt/dependencies


FROM interpreter AS package
COPY tasks /opt/nearproof/tasks
COPY pipeline/nearproof /opt/nearproof/pipeline/nearproof
# .dockerignore cannot tell a file with no suffix from a folder, and no source is such a file.
# Status 66 says that the host's engine was made for another Python, C library or CPU.
RUN cd /opt/nearproof && rm -r venv && find . ! -type d ! -name '*.*' -delete \
    && for engine in pipeline/nearproof/index/_native*.so; do \
        [ ! -e "$engine" ] || PYTHONPATH="${engine%/*}" python3 -c 'import _native' || exit 66; done \
    && python3 -m compileall -q /opt/nearproof/pipeline && chmod -R a+rX .


FROM libraries AS plain
COPY --from=package /opt/nearproof /opt/nearproof


FROM dependencies AS toolchain
ENV PATH=/opt/tools/bin:$PATH PIP_CONFIG_FILE=/pip/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY requirements/build.txt /requirements/
RUN apt-get update -o Acquire::Languages=none --error-on=any \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends g++ libpython3-dev make python3-venv \
    && python3 -m venv /opt/tools \
    && { [ ! -f /pip/logins.sh ] || . /pip/logins.sh; } \
    && pip install --require-hashes --no-compile --requirement /requirements/build.txt


# sandbox/images/own_code.py adds steps to this stage and the next, for an entry that compiles.
FROM toolchain AS submission
COPY requirements/submission.txt /opt/venv/requirements.txt
# pip says the same of a package that does not exist and of an index that does not answer. If one
# of ours can still be fetched, the requirements are at fault, and status 65 says so.
RUN chmod 644 /opt/venv/requirements.txt \
    && pip --python /opt/venv/bin/python install --requirement /opt/venv/requirements.txt \
    || { pip download --quiet --no-deps --dest /tmp/control threadpoolctl && exit 65; }


FROM plain AS with-requirements
COPY --from=submission /opt/venv /opt/venv


FROM toolchain AS native
COPY CMakeLists.txt /source/
COPY pipeline/native /source/pipeline/native
RUN cmake -S /source -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release \
        -DPython_EXECUTABLE=/opt/tools/bin/python -Dnanobind_ROOT="$(python -m nanobind --cmake_dir)" \
    && cmake --build /build \
    && cmake --install /build --strip --prefix /opt/native


FROM with-requirements
COPY --from=native /opt/native /opt/nearproof/pipeline
