// Package controlapi is the gRPC API between the operator and a proxy. It is
// generated from control.proto, and holds no logic.
package controlapi
