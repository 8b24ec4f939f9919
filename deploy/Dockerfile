FROM python:3.12.8-slim-bookworm AS slim

# Numba keeps compiled loops by processor. Naming a family lets the image run elsewhere than it was built
# without compiling again. For a processor without AVX2, run it with NUMBA_CPU_NAME=generic.
FROM slim AS amd64
ENV NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=""

FROM slim AS arm64
ENV NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=""

FROM ${TARGETARCH}

WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY streamcs streamcs
COPY workers workers
RUN pip install --no-cache-dir -c constraints.txt ".[registry,protobuf,msk,console]"

# The loops are compiled now. A read-only container copies this cache to /tmp when it starts.
ENV NUMBA_CACHE_DIR=/opt/compiled
WORKDIR /
RUN python -c "from streamcs_workers.services.loop.warm_up import warm_up; warm_up()" && chmod -R a+rX /opt/compiled

# A new volume takes its owner from its folder. The first is for the labeller's files, or the console's
# database. The second is for a hash key that containers share, as in docker-compose.yml.
# Elsewhere, set STREAMCS_HASH_KEY.
RUN install -d -o 10001 -g 10001 /var/lib/streamcs /var/lib/streamcs-key
ENV XDG_STATE_HOME=/var/lib
VOLUME /var/lib/streamcs

USER 10001:10001
ENTRYPOINT ["streamcs"]
