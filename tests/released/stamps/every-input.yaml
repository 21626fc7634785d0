apiVersion: k0sctl.k0sproject.io/v1beta1
kind: Cluster
spec:
  hosts:
    - role: controller+worker
      ssh: {address: 192.0.2.1}
      noTaints: true
      privateAddress: 10.0.0.1
      k0sBinaryPath: notes.txt
      installFlags: [--disable-components=helm, --disable-components coredns, --logging=etcd=warn, --profile=big]
      environment: {HTTPS_PROXY: "http://proxy.example.com:3128"}
    - role: controller
      ssh: {address: 192.0.2.2}
      k0sInstallPath: /opt/k0s/k0s
      dataDir: /srv/k0s
      uploadBinary: true
    - role: worker
      ssh: {address: 192.0.2.3}
      hostname: Web-1
      kubeletRootDir: /var/lib/kubelet
      useExistingK0s: true
      installFlags: ["--labels=b=2,a=1", --taints=t=1:NoSchedule, --kubelet-extra-args=--max-pods=50, --env A=1]
      files:
        - {data: inline, dst: /etc/inline}
        - {src: ../notes.txt, dstDir: /etc/local}
        - {src: "https://example.com/bundle-%v-%p.tar", dstDir: /var/lib/k0s/images}
        - src: https://example.com/pinned
          dst: /etc/pinned
          sha256: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  k0s:
    version: v1.34.3+k0s.0
    config:
      spec:
        api: {externalAddress: k8s.example.com, port: 6444, sans: [other.example.com], extraArgs: {v: "2"}}
        network: {podCIDR: 10.200.0.0/16, provider: calico}
        storage: {etcd: {extraArgs: {quota-backend-bytes: "4294967296"}}}
        workerProfiles:
          - {name: default, values: {maxPods: 100}}
          - {name: big, values: {maxPods: 250}}
