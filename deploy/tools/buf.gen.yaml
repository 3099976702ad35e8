version: v2
inputs:
  - directory: ../../internal/controlapi
plugins:
  - local: [go, tool, protoc-gen-go]
    out: ../../internal/controlapi
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: ../../internal/controlapi
    opt: paths=source_relative
