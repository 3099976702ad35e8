apiVersion: v2
name: bitspan
description: A sharded Redis or Valkey behind one address, and the operator that runs it
type: application
# `make dist` stamps both versions.
version: 0.0.0-dev
appVersion: dev
kubeVersion: ">=1.30.0-0"
keywords: [redis, valkey, cluster, proxy, bitmap]
