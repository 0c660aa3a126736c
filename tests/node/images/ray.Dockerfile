FROM python:3.12-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends redis-server wget
RUN python -m pip install --no-cache-dir 'ray[default,serve]==2.61.0'
# Before Ray first runs. It would ask the clouds' metadata services, even with usage statistics off,
# and look up a route to a public address.
WORKDIR /usr/local/lib/python3.12/site-packages/ray
RUN set -e; \
    override() { grep -q "$2" "$1"; printf '\n%s = lambda *_, **__: %s\n' "$2" "$3" >>"$1"; }; \
    override _common/usage/usage_lib.py get_cloud_from_metadata_requests '"unknown"'; \
    override _private/accelerators/tpu.py _get_tpu_metadata None; \
    for file in _private/services.py _common/tls_utils.py; do \
      override $file node_ip_address_from_perspective 'socket.gethostbyname(socket.gethostname())'; \
    done
WORKDIR /
ENV RAY_USAGE_STATS_ENABLED=0
