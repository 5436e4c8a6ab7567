{{- if .Values.networkPolicy.enabled }}
{{- /* Who may call each component, and on which port. Ranks use any, and only among themselves. */}}
{{- $callers := dict "actor" list "retriever" (list "actor" 50051) "judge" (list "actor" 50051) "coordinator" (list "" 50051) }}
{{- range $name, $own := include "forage.components" . | fromJson }}
{{- if eq $own.role "learner" }}{{ $_ := set $callers $name (list $name 0) }}{{ end }}
{{- end }}
{{- if not .Values.redis.existingSecret }}{{ $_ := set $callers "redis" (list "coordinator" 6379) }}{{ end }}
{{- if .Values.vllm.enabled }}{{ $_ := set $callers "vllm" (list "judge" 8000) }}{{ end }}
{{- range $name, $caller := $callers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "forage.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "forage.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- with $caller }}
    - from:
        - podSelector:
            matchLabels:
              {{- ternary (include "forage.release" $) (include "forage.selector" (list $ (first .))) (empty (first .)) | nindent 14 }}
        {{- if and (eq $name "coordinator") $.Values.networkPolicy.clients }}
        {{- toYaml $.Values.networkPolicy.clients | nindent 8 }}
        {{- end }}
      {{- with last . }}
      ports: [{port: {{ . }}}]
      {{- end }}
    {{- end }}
    {{- if and $.Values.networkPolicy.scrapers (not (has $name (list "redis" "vllm"))) }}
    - from: {{ toJson $.Values.networkPolicy.scrapers }}
      ports: [{port: 9090}]
    {{- end }}
{{- end }}
{{- end }}
