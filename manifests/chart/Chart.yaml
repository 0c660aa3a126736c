apiVersion: v2
name: podoverlay
description: Patches the pod templates of Ray workloads and Volcano Jobs, per role, and takes it back.
type: application
# `make generate` copies both from operator/podoverlay/version.py.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
