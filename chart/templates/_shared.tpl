{{/* Each takes a list: the chart's context, and the part's name. */}}

{{- define "hmr.labels" -}}
app.kubernetes.io/name: hmr
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "hmr.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "hmr.labels" . | nindent 2 }}
{{- end }}

{{- define "hmr.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ (first .).Values.imagePullSecrets | toJson }}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch # or each start would open the keys to the group
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "hmr.container" -}}
{{- $values := (first .).Values -}}
image: {{ required "set `image` to the image that you built from HMR's Dockerfile" $values.image | quote }}
imagePullPolicy: {{ $values.imagePullPolicy }}
resources: {{ (get $values (last .)).resources | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The default, OrderedReady, never replaces a pod that is not ready, so an upgrade could not mend a wrong argument. */}}
{{- define "hmr.replacing" -}}
podManagementPolicy: Parallel
{{- end }}

{{- define "hmr.state" -}}
{{- $values := (first .).Values -}}
volumeClaimTemplates:
  - metadata: {name: state}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with $values.storageClass }}
      storageClassName: {{ . | quote }}
      {{- end }}
      resources: {requests: {storage: {{ (get $values (last .)).storage | quote }}}}
{{- end }}

{{/* Takes the probe's command. The ports demand a certificate, which Kubernetes's own gRPC probe lacks. */}}
{{- define "hmr.probes" -}}
{{- $probe := dict "exec" (dict "command" .) "timeoutSeconds" 15 -}}
# A party may wait a day for its scheduler before it listens.
startupProbe: {{ merge (dict "periodSeconds" 10 "failureThreshold" 9000) $probe | toJson }}
readinessProbe: {{ merge (dict "periodSeconds" 30) $probe | toJson }}
livenessProbe: {{ merge (dict "periodSeconds" 60 "failureThreshold" 5) $probe | toJson }}
{{- end }}
