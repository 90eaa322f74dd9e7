# From the repository's root: docker build -t lockstep -f tools/examples/Dockerfile .
# Then: docker run --gpus all --shm-size 16g -p 127.0.0.1:50051:50051 -v models:/models lockstep \
#         serve --model HuggingFaceTB/SmolLM2-135M-Instruct --listen 0.0.0.0:50051
ARG CUDA=13.0.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
COPY . /source
RUN mkdir /opt/lockstep && tarball=$(/source/tools/release /tmp) && \
    tar --extract --file "$tarball" --directory /opt/lockstep --strip-components 1

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04
# For InfiniBand and RoCE. Without them NCCL falls back to TCP.
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates ibverbs-providers libibverbs1 && \
    rm -r /var/lib/apt/lists
COPY --from=build /opt/lockstep /opt/lockstep
ENV PATH=/opt/lockstep/bin:$PATH HF_HOME=/models
ENTRYPOINT ["lockstep"]
