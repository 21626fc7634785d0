# Written by muster. Change k0sctl.yaml instead: an edit here is undone by the next apply.
# Controllers: 10.77.0.11
apiVersion: k0s.k0sproject.io/v1beta1
kind: ClusterConfig
spec:
  api:
    sans:
    - "10.77.0.11"
  images:
    default_pull_policy: Never
    pause:
      image: lab.invalid/idle
      version: "1"
  network:
    provider: custom
  telemetry:
    enabled: false
  workerProfiles:
  - name: default
    values:
      cgroupDriver: cgroupfs
      evictionHard:
        memory.available: 1Mi
      failSwapOn: false
      imageGCHighThresholdPercent: 100
      resolvConf: ""
