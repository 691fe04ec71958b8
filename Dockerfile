# docker build --target cpu|vulkan|cuda -t reprise:TARGET .
# Each image is Debian and the project's own .deb packages. See docs/install.md.

ARG BASE_IMAGE=debian:bookworm-slim
ARG CUDA_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04

FROM ${CUDA_IMAGE} AS toolkit

FROM ${BASE_IMAGE} AS sources
WORKDIR /src
# The packages first, so that a change to the code does not install them again.
COPY scripts/common.sh scripts/install-packages scripts/packages.txt scripts/
RUN scripts/install-packages build package
COPY . .

FROM sources AS build
RUN --mount=type=cache,target=/root/.cache/ccache scripts/package

FROM sources AS build-cuda
RUN --mount=type=cache,target=/root/.cache/ccache \
    --mount=type=bind,from=toolkit,source=/usr/local/cuda,target=/usr/local/cuda \
    PATH=/usr/local/cuda/bin:$PATH scripts/package \
 && install -D -t build/cublas /usr/local/cuda/lib64/libcublasLt.so.??

# What the images share. Any user may write to /models, so any user may run them.
FROM ${BASE_IMAGE} AS runtime
RUN groupadd --gid 65532 reprise \
 && useradd --no-log-init --uid 65532 --gid 65532 --home-dir /models reprise \
 && install -d -m 1777 /models
ENV REPRISE_LISTEN=0.0.0.0:50051 \
    REPRISE_HTTP_LISTEN=0.0.0.0:8000 \
    REPRISE_METRICS_LISTEN=0.0.0.0:9464 \
    HF_HOME=/models \
    XDG_CACHE_HOME=/models/cache
VOLUME /models
EXPOSE 8000 50051 9464
# The start period allows for a download. HEALTH_FLAGS is for TLS.
HEALTHCHECK --interval=10s --timeout=10s --start-period=30m \
    CMD ["sh", "-c", "exec reprise health --target \"$REPRISE_LISTEN\" $HEALTH_FLAGS"]
ENTRYPOINT ["reprise"]
CMD ["serve"]

# A GPU image names its back end, so a driver that fails stops the server. `auto` would take the CPU.
FROM runtime AS cuda
COPY --from=build-cuda /src/build/cublas/ /usr/local/lib/
COPY --from=build-cuda /src/build/packages/reprise_*.deb /src/build/packages/reprise-cuda_*.deb /tmp/
RUN --mount=type=bind,source=scripts,target=/src/scripts \
    /src/scripts/install-packages /tmp/*.deb && rm /tmp/*.deb && ldconfig
# Some Kubernetes services mount the driver in /usr/local/nvidia.
ENV REPRISE_BACKEND=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    CUDA_CACHE_PATH=/models/cache/cuda
USER 65532:65532

FROM runtime AS vulkan
COPY --from=build /src/build/packages/*.deb /tmp/
RUN --mount=type=bind,source=scripts,target=/src/scripts \
    /src/scripts/install-packages /tmp/reprise_*.deb /tmp/reprise-vulkan_*.deb && rm /tmp/*.deb \
 && /src/scripts/install-packages --backports vulkan-drivers
# Mesa comes with lavapipe (lvp), a driver that would stand in for a missing card on the CPU.
ENV REPRISE_BACKEND=vulkan \
    NVIDIA_DRIVER_CAPABILITIES=graphics,utility \
    VK_LOADER_DRIVERS_DISABLE=lvp_*
USER 65532:65532

FROM runtime AS cpu
COPY --from=build /src/build/packages/reprise_*.deb /tmp/
RUN --mount=type=bind,source=scripts,target=/src/scripts \
    /src/scripts/install-packages /tmp/*.deb && rm /tmp/*.deb
ENV REPRISE_BACKEND=cpu
USER 65532:65532
