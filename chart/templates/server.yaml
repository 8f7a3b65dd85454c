{{- with .Values.server }}{{ if .enabled }}
{{- $part := list $ "server" }}
{{- if not (or .tokenSecret (has "--no-token" .args)) }}
{{- fail "set `server.tokenSecret`, or put --no-token in `server.args`" }}
{{- end }}
{{- $health := dict "path" "/healthz" "port" 8000 "scheme" (ternary "HTTPS" "HTTP" (not (empty .tlsSecret))) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "hmr.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .replicas }}
  # An old pod goes before a new one comes, which on another node would wait for ever for a ReadWriteOnce claim.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  selector:
    matchLabels: {{- include "hmr.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hmr.labels" $part | nindent 8 }}
    spec:
      {{- include "hmr.pod" $part | nindent 6 }}
      terminationGracePeriodSeconds: 45
      containers:
        - name: server
          {{- include "hmr.container" $part | nindent 10 }}
          command:
            - hmr
            - serve
            - {{ printf "/model/%s" .modelFile | quote }}
            - --listen=0.0.0.0:8000
            {{- if .tokenSecret }}
            - --token-file=/token/token
            {{- end }}
            {{- if .tlsSecret }}
            - --certificate=/tls/tls.crt
            - --key=/tls/tls.key
            {{- end }}
          args: {{ toStrings .args | toJson }}
          env:
            - {name: HOME, value: /tmp} # for the caches of an encoder
          ports:
            - {name: http, containerPort: 8000}
          # The first start may convert an encoder, and a new version holds the server up while it loads.
          startupProbe: {httpGet: {{ toJson $health }}, periodSeconds: 2, failureThreshold: 300}
          readinessProbe: {httpGet: {{ toJson $health }}, timeoutSeconds: 10}
          livenessProbe: {httpGet: {{ toJson $health }}, timeoutSeconds: 10, periodSeconds: 30}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}} # until the Service has stopped sending it requests
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            {{- if .tokenSecret }}
            - {name: token, mountPath: /token, readOnly: true}
            {{- end }}
            {{- if .tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: model
          persistentVolumeClaim: {claimName: {{ required "set `server.modelClaim`" .modelClaim | quote }}, readOnly: true}
        {{- with .tokenSecret }}
        - name: token
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hmr.metadata" $part | nindent 2 }}
spec:
  type: {{ .serviceType }}
  selector: {{- include "hmr.labels" $part | nindent 4 }}
  ports:
    - {name: http, port: 8000}
{{- end }}{{ end }}
