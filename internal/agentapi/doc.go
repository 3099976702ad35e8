// Package agentapi is the gRPC API between the operator and a node's agent. It
// is generated from agent.proto, and holds no logic.
package agentapi
