# Helm 4 takes post-renderers only as plugins: helm plugin install manifests/helm-post-renderer
apiVersion: v1
type: postrenderer/v1
name: podoverlay
version: 0.2.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: podoverlay
      args: [render, --filename=-]
