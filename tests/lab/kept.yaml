# What a rebuild has to keep, as people and controllers make it. The Secret `stub` is in the file too.
apiVersion: v1
kind: Namespace
metadata: {name: app, labels: {team: one}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: /var/lib/k0s/volumes/disk}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: app, annotations: {muster/delete-strategy: orphan}}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: app, annotations: {muster/delete-strategy: orphan}}
spec:
  type: NodePort
  ports: [{port: 80}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: app, annotations: {muster/delete-strategy: orphan}}
spec:
  template:
    spec:
      restartPolicy: Never
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
      containers:
        - name: once
          image: lab.invalid/idle:1
          imagePullPolicy: Never
          command: [/bin/busybox, sh, -c, echo ran >>/data/log]
          volumeMounts: [{name: data, mountPath: /data}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: gadgets, kind: Gadget}
  versions:
    - {name: v1, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
    - name: v1beta1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
# The group prefers v1, which lacks this kind.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
# The Deployment `moved` takes this over, as if an older Kubernetes had made it under another name.
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: moved-older, labels: {app: moved}}
spec:
  selector: {matchLabels: {app: moved}}
  template:
    metadata: {labels: {app: moved}}
    spec:
      nodeSelector: {runs: nowhere}
      containers: [{name: idle, image: lab.invalid/idle:1}]
