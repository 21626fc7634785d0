# On every node, a pod that calls the Service `one` by name five times a second, and notes each outcome.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: caller}
spec:
  selector:
    matchLabels: {app: caller}
  template:
    metadata:
      labels: {app: caller}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: caller
          image: lab.invalid/idle:1
          imagePullPolicy: Never
          command:
            - /bin/sh
            - -c
            - |
              while sleep 0.2; do
                said=$(busybox timeout 3 busybox wget -qO- http://one.default.svc.cluster.local.:8080 2>&1) || said="$(busybox date +%T) failed: $said"
                echo "$said" >>/calls
              done
