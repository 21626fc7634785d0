apiVersion: apps/v1
kind: Deployment
metadata:
  name: idle
spec:
  replicas: 4
  selector:
    matchLabels: {app: idle}
  template:
    metadata:
      labels: {app: idle}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: idle}
      containers:
        - name: idle
          image: lab.invalid/idle:1
          imagePullPolicy: Never
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: idle
spec:
  minAvailable: 3
  selector:
    matchLabels: {app: idle}
