# A trial on CPUs, for the quick start and the -small recipes. Memory is what `forage doctor` gives for them, rounded up.

defaults: {scratch: 2Gi}
coordinator:
  resources: {requests: {cpu: 250m, memory: 1Gi}}
actor:
  resources: {requests: {cpu: "2", memory: 2Gi}, limits: {memory: 4Gi}}
retriever:
  resources: {requests: {cpu: 500m, memory: 1536Mi}, limits: {memory: 3Gi}}
judge:
  resources: {requests: {cpu: 500m, memory: 1536Mi}, limits: {memory: 3Gi}}
learners:
  - name: main
    ranks: 1
    drainSeconds: 300
    resources: {requests: {cpu: "2", memory: 3Gi}, limits: {memory: 6Gi}}
store: {size: 10Gi}
redis: {size: 1Gi}
