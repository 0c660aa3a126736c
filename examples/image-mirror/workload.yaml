apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train, namespace: image-mirror}
spec:
  schedulerName: volcano
  tasks:
    - name: trainer
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          initContainers:
            - name: wait
              image: busybox@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
          containers:
            - {name: trainer, image: pytorch/pytorch:2.9.0}
            - {name: metrics, image: registry.example.com/exporter:3}
            - {name: istio-proxy, image: auto}
