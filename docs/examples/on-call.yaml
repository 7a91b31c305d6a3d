# Lets the group `developers` look, and the group `on-call` also drain nodes and release prefixes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: developers-mooring-view}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring-view}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: developers}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: on-call-mooring-operate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mooring-operate}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: on-call}]
