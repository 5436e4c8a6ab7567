# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t forage:0.1.0 .
#   docker build -f deploy/Dockerfile --target cuda -t forage:0.1.0-cuda .

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN make build && python3 scripts/make_dist.py --folder /out/cpu

# The same binary, with libtorch's CUDA half and the libraries that it needs.
FROM build AS build-cuda
RUN make setup CUDA=1 && python3 scripts/make_dist.py --cuda --folder /out/cuda

FROM debian:bookworm-slim AS base
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home forage \
    && install --directory --owner forage --group forage /cache /store
ENV PATH=/opt/forage/bin:$PATH HF_HOME=/cache
USER 10001:10001
WORKDIR /home/forage
ENTRYPOINT ["forage"]

# The driver comes from the node, through NVIDIA's container runtime.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build-cuda /out/cuda /opt/forage

FROM base AS cpu
COPY --from=build /out/cpu /opt/forage
