# One image for the extender, the plugin and the commands. The vendors' libraries come from the host.
# To pin by digest too: --build-arg BASE=python:3.11.15-slim-bookworm@sha256:...
ARG BASE=python:3.11.15-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY config config
COPY extender extender
RUN python -m venv --without-pip /opt/fabricfit \
 && python -m pip --python /opt/fabricfit/bin/python install --only-binary=:all: --constraint constraints.txt .

FROM ${BASE}
LABEL org.opencontainers.image.title="fabricfit" \
      org.opencontainers.image.description="Places Kubernetes pods on GPU sets that can talk over the fabric"
COPY --from=build /opt/fabricfit /opt/fabricfit
ENV PATH=/opt/fabricfit/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that runAsNonRoot can check it. The plugin's pod asks for root itself.
USER 65532:65532
ENTRYPOINT ["fabricfit"]
CMD ["--help"]
