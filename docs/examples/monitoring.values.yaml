# For a cluster with kube-prometheus-stack, whose Prometheus selects by its release's name.
common:
  logFormat: json
monitoring:
  podMonitor: {enabled: true, labels: {release: kube-prometheus-stack}}
  prometheusRule: {enabled: true, labels: {release: kube-prometheus-stack}}
  dashboard: {enabled: true}
