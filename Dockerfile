FROM python:3.12-slim
COPY . /source
RUN pip install --no-cache-dir "/source[cpu]" && useradd --create-home igserve
USER igserve
# Beyond loopback, the server starts only with IGSERVE_KEYS, mutual TLS or IGSERVE_ALLOW_UNAUTHENTICATED.
ENV IGSERVE_HOST=0.0.0.0
EXPOSE 50051
ENTRYPOINT ["igserve", "serve"]
