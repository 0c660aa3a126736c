# Stands in for python:3.12-slim-bookworm, so that no registry is needed.
FROM scratch
COPY debian /
COPY python /usr/local
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin PIP_CERT=/etc/ssl/certs/ca-certificates.crt
