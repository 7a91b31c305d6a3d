apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mooring-daemon
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: mooring-daemon
    {{- include "mooring.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mooring-daemon
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooring-daemon
        {{- include "mooring.labels" . | nindent 8 }}
    spec:
      serviceAccountName: mooring-daemon
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      {{- with include "mooring.textLabels" .Values.gatewayCNIManager.nodeSelector | fromJson }}
      # The selector chooses among workers. Gateway nodes always get the daemon.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  {{- range $key, $value := . }}
                  - {key: {{ $key | quote }}, operator: In, values: [{{ $value | quote }}]}
                  {{- end }}
              - matchExpressions: [{key: kubeegressgateway.azure.com/mode, operator: In, values: ["true"]}]
              - matchExpressions: [{key: kubernetes.azure.com/mode, operator: In, values: [gateway]}]
      {{- end }}
      tolerations:
        - operator: Exists
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      initContainers:
        # A namespace outlives its container only if its mount reaches the node, which takes privilege.
        - name: prepare
          image: {{ include "mooring.image" . | quote }}
          imagePullPolicy: {{ .Values.common.imagePullPolicy }}
          command: [/usr/local/bin/mooring-daemon, prepare, {{ include "mooring.logFormat" . }}]
          resources: {{ toJson .Values.daemon.resources }}
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: state, mountPath: /run/mooring, mountPropagation: Bidirectional}
      containers:
        - name: daemon
          image: {{ include "mooring.image" . | quote }}
          imagePullPolicy: {{ .Values.common.imagePullPolicy }}
          command: [/usr/local/bin/mooring-daemon, run]
          args:
            - {{ include "mooring.logLevel" .Values.daemon | quote }}
            - {{ include "mooring.logFormat" . }}
            - --port={{ int .Values.daemon.port }}
            {{- if .Values.daemon.flowLog.enabled }}
            - --flow-log-lines-per-second={{ int .Values.daemon.flowLog.linesPerSecond }}
            {{- end }}
            - --metrics-port={{ int .Values.daemon.metricsPort }}
            - --key-lifetime-hours={{ int .Values.daemon.keyLifetimeHours }}
            {{- with .Values.daemon.mtu }}
            - --mtu={{ int . }}
            {{- end }}
            - --cni-bin-dir=/host/cni/bin
            - --cni-conf-dir=/host/cni/net.d
            - --cni-cache-dir=/host/cni/cache/results
            - --netns-dir=/host/netns
            - --sysctl-dir=/host/sysctl
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
            # By default each thread keeps a heap of its own, as large as it ever was.
            - {name: MALLOC_ARENA_MAX, value: "1"}
          {{- with int .Values.daemon.metricsPort }}
          ports:
            - {name: metrics, containerPort: {{ . }}}
          # The other probes wait for this one, which never gives up: a taken port is no reason to stop the tunnels.
          startupProbe: {httpGet: {path: /livez, port: metrics}, periodSeconds: 1, failureThreshold: 2147483647}
          livenessProbe: {httpGet: {path: /livez, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5}
          {{- end }}
          resources: {{ toJson .Values.daemon.resources }}
          securityContext:
            # Added capabilities take effect only for root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # To configure networks, to enter pods' namespaces, and to send probes.
              add: [NET_ADMIN, SYS_ADMIN, NET_RAW]
            seccompProfile: {type: RuntimeDefault}
            # The runtime's default profile keeps a container out of other namespaces' files.
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: state, mountPath: /run/mooring, mountPropagation: HostToContainer}
            - {name: netns, mountPath: /host/netns, mountPropagation: HostToContainer, readOnly: true}
            - {name: sysctl, mountPath: /host/sysctl}
            - {name: cni-bin, mountPath: /host/cni/bin}
            - {name: cni-conf, mountPath: /host/cni/net.d}
            - {name: cni-cache, mountPath: /host/cni/cache, readOnly: true}
            - {name: tun, mountPath: /dev/net/tun}
      volumes:
        - {name: state, hostPath: {path: /run/mooring, type: DirectoryOrCreate}}
        - {name: netns, hostPath: {path: /var/run/netns, type: DirectoryOrCreate}}
        - {name: sysctl, hostPath: {path: /proc/sys/net, type: Directory}}
        - {name: cni-bin, hostPath: {path: {{ .Values.daemon.cniBinDir | quote }}, type: DirectoryOrCreate}}
        - {name: cni-conf, hostPath: {path: {{ .Values.daemon.cniConfDir | quote }}, type: DirectoryOrCreate}}
        - {name: cni-cache, hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}}
        - {name: tun, hostPath: {path: /dev/net/tun, type: CharDevice}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mooring-installed
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mooring.labels" . | nindent 4 }}
data:
  about: When both this and the DaemonSet are gone, each daemon removes Mooring from its node.
