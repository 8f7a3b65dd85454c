{{- with .Values.party }}{{ if .enabled }}
{{- $part := list $ "party" }}
# A Secret, since the settings may hold a proxy's password.
apiVersion: v1
kind: Secret
metadata: {{- include "hmr.metadata" $part | nindent 2 }}
stringData:
  party.toml: {{ required "give the party's settings, as with --set-file party.settings=north.toml" .settings | toJson }}
---
# It has no Service: it only dials out, and its peers reach it through the scheduler's relay.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hmr.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  {{- include "hmr.replacing" . | nindent 2 }}
  serviceName: {{ $.Release.Name }}-party
  selector:
    matchLabels: {{- include "hmr.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hmr.labels" $part | nindent 8 }}
      annotations:
        hmr/settings: {{ sha256sum .settings | trunc 32 | quote }} # so that new settings restart it
    spec:
      {{- include "hmr.pod" $part | nindent 6 }}
      containers:
        - name: party
          {{- include "hmr.container" $part | nindent 10 }}
          command: [hmr, party, /invitation/party.invite, /settings/party.toml]
          args: {{ concat (list "--state=/srv/hmr/state" "--serve" "--listen=127.0.0.1:7410") (toStrings .args) | toJson }}
          {{- with .envSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          {{- include "hmr.probes" (list "hmr" "health" "/srv/hmr/state" "--address=127.0.0.1:7410") | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: /srv/hmr}
            - {name: scratch, mountPath: /tmp}
            - {name: invitation, mountPath: /invitation, readOnly: true}
            - {name: settings, mountPath: /settings, readOnly: true}
            {{- if .dataClaim }}
            - {name: data, mountPath: /data, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: invitation
          secret: {secretName: {{ required "set `party.invitationSecret`" .invitationSecret | quote }}}
        - name: settings
          secret: {secretName: {{ $.Release.Name }}-party}
        {{- with .dataClaim }}
        - name: data
          persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
        {{- end }}
  {{- include "hmr.state" $part | nindent 2 }}
{{- end }}{{ end }}
