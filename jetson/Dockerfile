# Build on the Jetson, from the repository root:
#     docker build -f jetson/Dockerfile -t wildfire-edge .
# The default base image is for JetPack 6.2. JetPack 7 has no l4t-jetpack image, so use the TensorRT
# image of the same version. For 7.0: --build-arg BASE=nvcr.io/nvidia/tensorrt:25.08-py3
ARG BASE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
FROM ${BASE}

COPY . /usr/src/wildfire-edge
RUN PIP_NO_CACHE_DIR=1 /usr/src/wildfire-edge/jetson/setup.sh --programs-only \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --groups video,dialout --create-home --home-dir /data wildfire-edge

# docker build has no GPU access. Run wf-export once in a container; it stores the engine in /data.
ENV WF_STORE=/data/store NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=all
USER wildfire-edge
WORKDIR /data
VOLUME /data
CMD ["wf-doctor"]
