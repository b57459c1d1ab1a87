# Laid out like the SISAP organisers' Julia example: the code lies in /, its packages are in root's
# ~/.julia, nothing sets HOME, and commands go through a login shell. test_julia.py makes the base.
FROM nearproof-test-julia

COPY . .
SHELL ["/bin/bash", "--login", "-c"]
RUN JULIA_PROJECT=. julia install.jl && rm -r PlainHDF5

ENTRYPOINT ["/bin/bash", "-l", "-c"]
