# From the top of the checkout: docker build --file deploy/docker/Dockerfile --tag runfare .
FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/runfare && /opt/runfare/bin/pip install --no-cache-dir /src

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin runfare \
    && install --directory --owner runfare --group runfare /data
COPY --from=build /opt/runfare /opt/runfare
ENV PATH=/opt/runfare/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    RUNFARE_CONFIG=/config/runfare.toml \
    RUNFARE_DATA_DIR=/data
USER 10001:10001
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=1m --timeout=10s --start-period=3m \
    CMD ["python", "-c", "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8080/healthz')"]
ENTRYPOINT ["runfare"]
CMD ["daemon", "--listen", "0.0.0.0:8080"]
