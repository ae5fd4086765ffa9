# Targets: cpu (the default), gpu and train. See docs/docker.md.

# Any Debian-like image whose python3 is 3.14 and has venv.
ARG BASE=python:3.14-slim-bookworm

FROM ${BASE} AS venv
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /src
COPY constraints.txt ./

# Dependencies are installed from lists, so that they stay cached until a list or constraints.txt changes.
# serve.txt has the s3 and tracing extras too. cpu.txt names the plain onnxruntime, the GPU build less CUDA.
FROM venv AS lists
COPY pyproject.toml ./
RUN python -c "import pathlib, tomllib; \
project = tomllib.loads(pathlib.Path('pyproject.toml').read_text())['project']; \
lists = {'serve': project['dependencies'], **project['optional-dependencies']}; \
[pathlib.Path(name + '.txt').write_text('\n'.join([*lines, ''])) for name, lines in lists.items()]" \
    && cat s3.txt tracing.txt >> serve.txt \
    && sed 's/^onnxruntime-gpu/onnxruntime/' serve.txt > cpu.txt

# Both secrets are optional: they point pip at a private index, and stay out of every layer.
FROM venv AS cpu-packages
COPY --from=lists /src/cpu.txt ./
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca.pem \
    pip install -c constraints.txt -r cpu.txt

FROM venv AS gpu-packages
COPY --from=lists /src/serve.txt /src/gpu.txt ./
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca.pem \
    pip install -c constraints.txt -r serve.txt -r gpu.txt

FROM cpu-packages AS train-packages
COPY --from=lists /src/train.txt ./
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca.pem \
    pip install -c constraints.txt -r cpu.txt -r train.txt

# denserve alone, as a tree to lay over any of the above. /models is what the wheel took: the examples, if any are left.
# The wheel has no `app`, so it is added here, for `uvicorn app.main:app`. It gets no __init__.py, so that an `app` in
# the working directory comes first.
FROM venv AS project
COPY . ./
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca.pem \
    pip install -c constraints.txt --no-deps --no-warn-script-location --root /project . \
    && packages="$(echo /project/opt/venv/lib/python3*/site-packages)" \
    && mkdir "$packages/app" /project/models \
    && cp app/*.py "$packages/app" \
    && if [ -d "$packages/denserve_examples" ]; then cp -r "$packages/denserve_examples/." /project/models; fi

FROM ${BASE} AS runtime
# A new volume at /logs takes that folder's owner and mode.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp denserve \
    && install --directory --owner 10001 --group 10001 --mode 2770 /logs
# HOME is /tmp so that it is writable under any --user.
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 ORT_DISABLE_TELEMETRY=1 \
    DENSERVE_MODELS=/models DENSERVE_DEVICE=cpu
# By number, which Kubernetes needs for runAsNonRoot.
USER 10001:10001
WORKDIR /
ENTRYPOINT ["denserve"]

FROM runtime AS train
COPY --from=train-packages /opt/venv /opt/venv
COPY --from=project /project /
CMD ["train", "--help"]

FROM runtime AS service
# The port is left unset, so that a platform's own variable can name it. It is then 8000.
ENV DENSERVE_HOST=0.0.0.0
EXPOSE 8000
# http.client, unlike urllib, ignores the proxy variables that Docker passes into containers.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python3", "-I", "-S", "-c", "import http.client, os, sys; \
ports = map(os.environ.get, ('DENSERVE_PORT', 'AIP_HTTP_PORT', 'SAGEMAKER_BIND_TO_PORT', 'PORT')); \
c = http.client.HTTPConnection('127.0.0.1', int(next(filter(None, ports), 8000)), timeout=4); \
c.request('GET', '/health/ready'); r = c.getresponse(); print(r.read().decode()); sys.exit(r.status != 200)"]
CMD ["serve"]

# The driver comes from the host, through the NVIDIA Container Toolkit; CUDA's libraries come from the gpu extra.
FROM service AS gpu
ENV DENSERVE_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=gpu-packages /opt/venv /opt/venv
COPY --from=project /project /

FROM service AS cpu
COPY --from=cpu-packages /opt/venv /opt/venv
COPY --from=project /project /
