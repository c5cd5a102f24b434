FROM python:3.11-slim AS build
RUN python -m venv --without-pip /opt/farcheck
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY common common
COPY checker checker
COPY scheduler scheduler
COPY farcheck farcheck
RUN pip --python /opt/farcheck install --no-cache-dir -c constraints.txt ".[nats,cloudtasks,postgres]"

FROM python:3.11-slim
RUN groupadd --gid 10001 farcheck \
    && useradd --uid 10001 --gid 10001 --home-dir /data --no-create-home farcheck \
    && install -d -o 10001 -g 10001 /data
COPY --from=build /opt/farcheck /opt/farcheck
COPY deploy/monitors /etc/farcheck
ENV PATH=/opt/farcheck/bin:$PATH
ENV HOST=0.0.0.0 PORT=8080 DATA_DIR=/data
# ICMP needs root on a host that neither lets other users ping nor takes a sysctl.
ARG RUN_AS=10001:10001
USER $RUN_AS
EXPOSE 8080
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/ready' % os.environ['PORT'])"]
# No ENTRYPOINT: hosts disagree on whether a start command replaces it, and a whole command works on all.
CMD ["farcheck", "checker"]
