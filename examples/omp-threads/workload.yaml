apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train, namespace: omp-threads}
spec:
  schedulerName: volcano
  tasks:
    - name: trainer
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: trainer
              image: pytorch/pytorch:2.9.0
              resources:
                limits: {cpu: 7500m}
            - name: loader
              image: pytorch/pytorch:2.9.0
              env: [{name: OMP_NUM_THREADS, value: "1"}]
              resources:
                limits: {cpu: 4}
