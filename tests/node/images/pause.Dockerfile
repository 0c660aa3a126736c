FROM python:3.12-slim-bookworm
USER 65535:65535
ENTRYPOINT ["bash", "-c", "trap exit TERM; sleep infinity & wait"]
