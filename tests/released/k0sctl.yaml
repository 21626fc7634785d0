apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
metadata:
  name: released
spec:
  hosts:
    - role: controller
      ssh: {address: 10.77.0.11, keyPath: key}
      k0sDownloadURL: http://10.77.0.11:8080/k0s
      installFlags:
        - --disable-components=coredns,konnectivity-server,kube-proxy,metrics-server,autopilot,windows-node
      environment: {GOGC: "90"}
    - role: worker
      ssh: {address: 10.77.0.12, keyPath: key}
      k0sDownloadURL: http://10.77.0.11:8080/k0s
      hostname: web-1
      privateAddress: 10.77.0.12
      installFlags:
        - --labels=tier=web
        - --taints=slow=yes:PreferNoSchedule
        - --kubelet-extra-args=--max-pods=50
      environment: {ROUND: "${ROUND:-1}", QUOTED: "a \"b\" 50%"}
      files:
        - {src: "http://10.77.0.11:8080/idle.tar", dstDir: /var/lib/k0s/images}
        - {src: notes.txt, dst: /etc/example/notes.txt, perm: "0640", group: ops}
        - {data: kept, dst: /etc/example/kept, deleteStrategy: orphan}
        - {data: "lab\n", dst: /etc/motd}
    - role: worker
      ssh: {address: 10.77.0.13, keyPath: key}
      k0sDownloadURL: http://10.77.0.11:8080/k0s
      dataDir: /var/lib/own
      files:
        - {src: "http://10.77.0.11:8080/idle.tar", dstDir: /var/lib/own/images}
  options:
    evictTaint: {enabled: true}
  k0s:
    version: v1.34.3+k0s.0
    config:
      spec:
        api: {externalAddress: 10.77.0.11, sans: [k8s.example.com]}
        network: {provider: custom}
        telemetry: {enabled: false}
        images:
          default_pull_policy: Never
          pause: {image: lab.invalid/idle, version: "1"}
        workerProfiles:
          - name: default
            values:
              cgroupDriver: cgroupfs
              resolvConf: ""
              failSwapOn: false
              imageGCHighThresholdPercent: 100
              evictionHard: {memory.available: 1Mi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kept
  annotations: {muster/delete-strategy: orphan}
data: {k: v}
