# Debian, not Alpine: the CEL library has wheels for glibc only.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/makeway \
 && /opt/makeway/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM ${BASE}
RUN useradd --uid 65532 --user-group --no-create-home --no-log-init makeway
COPY --from=build /opt/makeway /opt/makeway
ENV PATH=/opt/makeway/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["makeway"]
CMD ["run"]
