{{- $wanted := dict "store" (not .Values.store.s3) "modelCache" .Values.modelCache.enabled "indexes" .Values.indexes.enabled }}
{{- range $key, $isWanted := $wanted }}
{{- $own := get $.Values $key }}
{{- if and $isWanted (not $own.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "forage.metadata" (list $ (kebabcase $key)) | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ $own.accessMode }}]
  resources: {requests: {storage: {{ $own.size }}}}
  {{- with $own.storageClass }}
  storageClassName: {{ . }}
  {{- end }}
{{- end }}
{{- end }}
