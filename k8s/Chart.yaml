apiVersion: v2
name: forage
description: Trains language models to reason and search, by reinforcement learning
type: application
version: 0.1.0
appVersion: 0.1.0
# A learner's rank comes from its pod's index label.
kubeVersion: ">=1.28.0-0"
