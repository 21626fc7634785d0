# Web servers with no disruption budget. Each takes 20 s to get Ready. Like most real ones, each
# serves on for a moment when it is told to stop, while proxies drop it.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: one}
    spec:
      replicas: 1
      selector:
        matchLabels: {app: one}
      template:
        metadata:
          labels: {app: one}
        spec: &server
          containers:
            - name: server
              image: lab.invalid/idle:1
              imagePullPolicy: Never
              command:
                - /bin/sh
                - -c
                - |
                  trap 'sleep 2; exit 0' TERM
                  sleep 20 & wait
                  echo ok >/index.html
                  busybox httpd -f -p 8080 -h / & wait
              readinessProbe:
                tcpSocket: {port: 8080}
                periodSeconds: 1
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: two}
    spec:
      replicas: 2
      selector:
        matchLabels: {app: two}
      template:
        metadata:
          labels: {app: two}
        spec: *server
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: three}
    spec:
      replicas: 3
      # Only so that it starts sooner.
      podManagementPolicy: Parallel
      selector:
        matchLabels: {app: three}
      template:
        metadata:
          labels: {app: three}
        spec: *server
  - apiVersion: v1
    kind: Service
    metadata: {name: one}
    spec:
      clusterIP: 10.96.1.1
      selector: {app: one}
      ports: [{port: 8080}]
  - apiVersion: v1
    kind: Service
    metadata: {name: two}
    spec:
      clusterIP: 10.96.1.2
      selector: {app: two}
      ports: [{port: 8080}]
