{{- $scheme := ternary "https" "http" .Values.tls.enabled }}
{{- $urls := .Values.allow.urls }}
{{- if .Values.vllm.enabled }}{{ $urls = append $urls (printf "http://%s:8000/v1" (include "forage.host" (list $ "vllm"))) }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "forage.metadata" (list $ "settings") | nindent 2 }}
data:
  forage.toml: |
    {{- range list "coordinator" "retriever" "judge" }}
    {{ . }} = "{{ $scheme }}://{{ include "forage.host" (list $ .) }}:50051"
    {{- end }}
    cluster_name = "{{ .Release.Namespace }}.{{ .Release.Name }}"
    store = {{ .Values.store.s3 | default "/store/artifacts" | toJson }}
    tokens = "/etc/forage/tokens"
    silence_seconds = {{ int .Values.silenceSeconds }}
    allow_prompts = {{ .Values.allow.prompts }}
    {{- with .Values.allow.hub }}
    allow_hub = {{ toJson . }}
    {{- end }}
    {{- with $urls }}
    allow_url = {{ toJson . }}
    {{- end }}
    {{- if or .Values.indexes.enabled .Values.indexes.existingClaim }}
    allow_path = ["/indexes"]
    {{- end }}
    {{- if .Values.tls.enabled }}
    tls_ca = "/etc/forage/ca.crt"
    tls_cert = "/etc/forage/tls.crt"
    tls_key = "/etc/forage/tls.key"
    mutual_tls = {{ .Values.tls.mutual }}
    {{- else if .Values.tls.mutual }}{{ fail "tls.mutual needs tls.enabled" }}
    {{- end }}
  {{- range $name, $own := include "forage.components" . | fromJson }}
  {{- with $own.preload }}
  preload-{{ $name }}.toml: {{ toJson . }}
  {{- end }}
  {{- end }}
