# Any glibc image with Python 3.11 or later and its venv module. (The CEL library has no musl wheels.)
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY requirements/ requirements/
RUN python3 -m venv /build \
 && python3 -m venv --without-pip /opt/deletionguard \
 && grep -o '^[a-z][^ ]*' requirements/dev.txt > /build/versions.txt \
 && /build/bin/pip install --no-cache-dir -c /build/versions.txt hatchling \
 && /build/bin/pip --python /opt/deletionguard/bin/python install --no-cache-dir --require-hashes \
      -r requirements/runtime.txt
COPY . .
RUN /build/bin/hatchling build -t wheel -d /dist \
 && /build/bin/pip --python /opt/deletionguard/bin/python install --no-index --no-deps /dist/*.whl \
 && rm -r /opt/deletionguard/lib/python3*/site-packages/deletionguard/sandbox

FROM ${BASE}
COPY --from=build /opt/deletionguard /opt/deletionguard
ENV PATH=/opt/deletionguard/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
ENTRYPOINT ["deletionguard"]
CMD ["--help"]
