overlays: [../overlays]
objects: [../namespaces]
cases:
  - name: No overlay is left out of any team's job
    objects: [../workloads]
    expect:
      - leftOut: []

  - name: The vision team's workers get its NCCL settings
    objects: [../workloads/vision.yaml]
    expect:
      - role: worker
        has: {mainContainer: {env: [{name: NCCL_ALGO, value: Tree}]}}
      - role: head
        lacks: ["mainContainer.env[name=NCCL_ALGO]"]
