{{- with .Values.scheduler }}{{ if .enabled }}
{{- $part := list $ "scheduler" }}
{{- $folder := "/srv/hmr/federation" }}
{{- if not .parties }}{{ fail "list the parties' names in `scheduler.parties`" }}{{ end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hmr.metadata" $part | nindent 2 }}
spec:
  replicas: 1 # a second would have a ledger of its own
  {{- include "hmr.replacing" . | nindent 2 }}
  serviceName: {{ $.Release.Name }}-scheduler
  selector:
    matchLabels: {{- include "hmr.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hmr.labels" $part | nindent 8 }}
    spec:
      {{- include "hmr.pod" $part | nindent 6 }}
      initContainers:
        - name: init
          {{- include "hmr.container" $part | nindent 10 }}
          command: [sh, -c, 'test -e {{ $folder }}/federation.toml || exec hmr init {{ $folder }} "$@"', sh]
          args:
            - {{ printf "--scheduler=%s:7400" (required "set `scheduler.host`" .host) | quote }}
            {{- range .parties }}
            - {{ printf "--party=%s" (toString .) | quote }}
            {{- end }}
            {{- range .initArgs }}
            - {{ quote . }}
            {{- end }}
          volumeMounts: &mounts
            - {name: state, mountPath: /srv/hmr}
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: scheduler
          {{- include "hmr.container" $part | nindent 10 }}
          command: [hmr, scheduler, {{ $folder }}, --serve, "--listen=0.0.0.0:7400", "--enrol-listen=0.0.0.0:7401"]
          args: {{ toStrings .args | toJson }}
          ports:
            - {name: members, containerPort: 7400}
            - {name: enrolment, containerPort: 7401}
          {{- include "hmr.probes" (list "hmr" "health" $folder "--address=127.0.0.1:7400") | nindent 10 }}
          volumeMounts: *mounts
      volumes:
        - {name: scratch, emptyDir: {}}
  {{- include "hmr.state" $part | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hmr.metadata" $part | nindent 2 }}
spec:
  type: {{ .serviceType }}
  selector: {{- include "hmr.labels" $part | nindent 4 }}
  ports:
    - {name: members, port: 7400}
    - {name: enrolment, port: 7401}
{{- end }}{{ end }}
