# Written by muster. For a policy of your own, set audit-policy-file under spec.api.extraArgs.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Who has touched a Secret, and never what is in it.
  - level: Metadata
    resources:
      - {group: "", resources: [secrets, serviceaccounts/token]}
  # Health checks and heartbeats would crowd the rest out.
  - level: None
    nonResourceURLs: [/healthz*, /livez*, /readyz*, /version]
  - level: None
    verbs: [get, update, patch]
    resources:
      - {group: coordination.k8s.io, resources: [leases]}
  - level: None
    verbs: [get, list, watch]
    users: [system:apiserver, system:kube-controller-manager, system:kube-scheduler]
  - level: None
    verbs: [get, list, watch]
    userGroups: [system:nodes]
  # Changes to who may do what, in full.
  - level: Request
    verbs: [create, update, patch, delete, deletecollection]
    resources:
      - {group: rbac.authorization.k8s.io}
  # Any other object may have a password in it.
  - level: Metadata
