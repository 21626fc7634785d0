# spec.k0s.config for lab clusters: no image is pulled, and nothing calls out.
spec:
  network:
    provider: custom
  telemetry:
    enabled: false
  images:
    default_pull_policy: Never
    pause:
      image: lab.invalid/idle
      version: "1"
  workerProfiles:
    - name: default
      values:
        cgroupDriver: cgroupfs
        resolvConf: ""
        failSwapOn: false
        # The disk is the machine's, and how full it is says nothing about a host.
        imageGCHighThresholdPercent: 100
        evictionHard:
          memory.available: 1Mi
