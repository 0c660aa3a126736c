apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata:
  name: ray-jobs
  namespace: time-to-live
spec:
  mode: Default
  selector:
    kinds: [RayJob]
  workload:
    spec:
      shutdownAfterJobFinishes: true
      ttlSecondsAfterFinished: 3600
---
apiVersion: podoverlay.dev/v1alpha1
kind: PodTemplateOverlay
metadata:
  name: gc-jobs
  namespace: time-to-live
spec:
  auxiliary:
    - tasks: [gc]
      workload:
        spec:
          ttlSecondsAfterFinished: 600
