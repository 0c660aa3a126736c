# A job as the speech team submits it.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: transcribe, namespace: speech}
spec:
  tasks:
    - name: server
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: server
              image: registry.example.com/speech/server:4
              ports: [{name: metrics, containerPort: 8000}]
              resources:
                limits: {nvidia.com/gpu: 1}
