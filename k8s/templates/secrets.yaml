{{/* What is already in the cluster is kept, so that an upgrade changes no secret. */}}
{{- if not .Values.auth.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "forage.authSecret" .)).data | default dict }}
{{- $roles := dict "admin" "admin" "worker" "worker" }}
{{- range .Values.auth.researchers }}{{ $_ := set $roles . "researcher" }}{{ end }}
{{- $lines := "" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "forage.metadata" (list $ "auth") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  redis-password: {{ get $kept "redis-password" | default (randAlphaNum 32 | b64enc) }}
  {{- range $name, $role := $roles }}
  {{- $token := get $kept (print $name "-token") | b64dec | default (randAlphaNum 32) }}
  {{- $lines = printf "%s%s %s sha256:%s\n" $lines $name $role (sha256sum $token) }}
  {{ $name }}-token: {{ b64enc $token }}
  {{- end }}
  tokens: {{ b64enc $lines }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "forage.tlsSecret" .)).data }}
{{- if not $data }}
{{- /* localhost is for port forwarding. */}}
{{- $names := list "localhost" }}
{{- range list "coordinator" "retriever" "judge" }}{{ $names = append $names (include "forage.host" (list $ .)) }}{{ end }}
{{- $authority := genCA "Forage's authority" 3650 }}
{{- $own := genSignedCert "Forage" (list "127.0.0.1") $names 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "forage.metadata" (list $ "tls") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
