version: "2"

run:
  build-tags: [kube, slow]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - usestdlibvars
  exclusions:
    presets: [std-error-handling]
  settings:
    errorlint:
      errorf: false
    nolintlint:
      require-explanation: true
      require-specific: true
    # A command travels one way, and the proxy links no Kubernetes code.
    depguard:
      rules:
        slotmap:
          list-mode: strict
          files: ["${base-path}/slotmap/*.go", "!$test"]
          allow: [$gostd]
        discovery:
          list-mode: strict
          files: ["${base-path}/slotmap/discovery/**", "!$test"]
          allow: [$gostd, github.com/redis/go-redis/v9, github.com/bitspan/bitspan/slotmap]
        policy:
          list-mode: strict
          files: ["${base-path}/policy/**", "!$test"]
          allow: [$gostd]
        planner:
          list-mode: strict
          files: ["${base-path}/planner/**", "!$test"]
          allow: [$gostd, github.com/bitspan/bitspan/internal/resp, github.com/bitspan/bitspan/slotmap$, github.com/bitspan/bitspan/policy]
        importer:
          list-mode: lax
          files: ["${base-path}/importer/**", "!$test"]
          allow: [github.com/bitspan/bitspan/slotmap$, github.com/bitspan/bitspan/internal/resp]
          deny:
            - {pkg: github.com/bitspan/bitspan, desc: the import is a client like any other}
            - {pkg: k8s.io, desc: bitspan links no Kubernetes code}
        pure:
          list-mode: lax
          files: ["${base-path}/planner/**", "${base-path}/policy/**", "${base-path}/slotmap/*.go", "${base-path}/proxy/hold/*/**", "!$test"]
          deny:
            - {pkg: net, desc: this package does no I/O}
            - {pkg: os, desc: this package does no I/O}
        proxy:
          list-mode: lax
          files: ["${base-path}/proxy/**", "${base-path}/cmd/bitspan/**", "!$test"]
          deny:
            - {pkg: github.com/bitspan/bitspan/operator, desc: the proxy links no Kubernetes code}
            - {pkg: k8s.io, desc: the proxy links no Kubernetes code}
            - {pkg: sigs.k8s.io/controller-runtime, desc: the proxy links no Kubernetes code}
            - {pkg: github.com/redis/go-redis, desc: the data path forwards bytes}
            - {pkg: github.com/bitspan/bitspan/e2e, desc: only tests use the harness}
        command:
          list-mode: lax
          files: ["${base-path}/proxy/command/**", "!$test"]
          deny:
            - {pkg: github.com/bitspan/bitspan/proxy/session, desc: &layers "imports go one way: session, command, engine, hold, nodes, link"}
        engine:
          list-mode: lax
          files: ["${base-path}/proxy/engine/**", "!$test"]
          deny:
            - {pkg: github.com/bitspan/bitspan/proxy/session, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/command, desc: *layers}
        hold:
          list-mode: lax
          files: ["${base-path}/proxy/hold/**", "!$test"]
          deny:
            - {pkg: github.com/bitspan/bitspan/proxy/session, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/command, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/engine, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/client, desc: *layers}
        nodes:
          list-mode: lax
          files: ["${base-path}/proxy/nodes/**", "!$test"]
          deny:
            - {pkg: github.com/bitspan/bitspan/proxy/session, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/command, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/engine, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/hold, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/client, desc: *layers}
        link:
          list-mode: lax
          files: ["${base-path}/proxy/nodes/link/**", "!$test"]
          deny:
            - {pkg: github.com/bitspan/bitspan/proxy, desc: *layers}
        client:
          list-mode: lax
          files: ["${base-path}/proxy/client/**", "!$test"]
          deny:
            - {pkg: github.com/bitspan/bitspan/proxy/session, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/command, desc: *layers}
            - {pkg: github.com/bitspan/bitspan/proxy/engine, desc: *layers}
        operator:
          list-mode: lax
          files: ["${base-path}/operator/**", "${base-path}/cmd/bitspan-operator/**", "!$test"]
          deny:
            - {pkg: github.com/bitspan/bitspan/proxy, desc: the operator reaches proxies only by gRPC}
            - {pkg: github.com/bitspan/bitspan/planner, desc: the operator runs no client commands}
            - {pkg: github.com/bitspan/bitspan/e2e, desc: only tests use the harness}
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**", "!$test"]
          allow: [github.com/bitspan/bitspan/internal, github.com/bitspan/bitspan/slotmap$]
          deny:
            - {pkg: github.com/bitspan/bitspan, desc: internal packages are leaves}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/bitspan/bitspan]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
