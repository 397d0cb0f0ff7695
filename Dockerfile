# Debian, not Alpine: the CEL library has wheels for glibc only.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/makeway \
 && /opt/makeway/bin/pip install --no-cache-dir --only-binary :all: --constraint requirements.lock . \
 && /opt/makeway/bin/pip uninstall --yes pip setuptools
# Most of two libraries goes. makeway takes only the kubeconfig loader from `kubernetes`, and the
# CEL extensions that it uses are built into the main module. The imports prove the rest whole.
RUN cd /opt/makeway/lib/python3.*/site-packages \
 && rm -r kubernetes/aio kubernetes/client/api cel_expr_python/ext \
 && find kubernetes/client/models -type f ! -name '__init__.*' -delete \
 && /opt/makeway/bin/python -c 'import kubernetes.config, makeway.handlers.replica'

FROM ${BASE}
COPY --from=build /opt/makeway /opt/makeway
ENV PATH=/opt/makeway/bin:$PATH PYTHONUNBUFFERED=1
# Any other uid will do as well. None needs an entry in /etc/passwd.
USER 65532:65532
ENTRYPOINT ["makeway"]
CMD ["run"]
