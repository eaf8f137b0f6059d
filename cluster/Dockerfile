# The image for cluster/rayjob.yaml. From the project folder: docker build -f cluster/Dockerfile .
# torch's wheels bring CUDA with them. Triton needs the compiler, and KubeRay's probes need wget.
FROM python:3.14-trixie
# GKE mounts the driver here and leaves it to the image to look. NVIDIA's container runtime reads the last variable.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Outside a checkout: a git URL of the project, or a wheel in this folder.
ARG VSX_PACKAGE=.
WORKDIR /vsx
COPY . .
RUN pip install --no-cache-dir --constraint pins.txt "$VSX_PACKAGE" boto3
