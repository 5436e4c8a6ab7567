{{- if not .Values.redis.existingSecret }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "forage.metadata" (list $ "redis") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "forage.name" . }}-redis
  selector:
    matchLabels: {{- include "forage.selector" (list $ "redis") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "forage.selector" (list $ "redis") | nindent 8 }}
    spec:
      {{- include "forage.podBasics" (list $ .Values.redis) | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.redis.image }}
          {{- include "forage.containerBasics" (list $ .Values.redis) | nindent 10 }}
          command: [redis-server]
          # The journal is the only record of the jobs, so each write reaches the disk before its reply.
          args: [--bind, 0.0.0.0, --port, "6379", --dir, /data, --appendonly, "yes", --appendfsync, always,
                 --maxmemory-policy, noeviction, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: {{ include "forage.authSecret" . }}, key: redis-password}}
          ports:
            - {name: redis, containerPort: 6379}
          livenessProbe: {tcpSocket: {port: redis}, periodSeconds: 20}
          readinessProbe: {exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}, periodSeconds: 5}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.redis.size }}}}
        {{- with .Values.redis.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "forage.metadata" (list $ "redis") | nindent 2 }}
spec:
  selector: {{- include "forage.selector" (list $ "redis") | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
{{- end }}
