# Generated files, the image, the release archives and the Kubernetes tests.

# generator NAME is the path of a program that deploy/tools/go.mod pins.
generator = $(shell go -C deploy/tools tool -n $(1))

.PHONY: generate generate-api check-generated

generate: generate-api ## Write every generated file

generate-api: ## Write the deep copies, the CRDs and the operator's RBAC rules
	$(call generator,controller-gen) object paths=./policy/... paths=./operator/api/...
	$(call generator,controller-gen) crd paths=./operator/api/... output:dir=helm/bitspan/crds
	$(call generator,controller-gen) rbac:roleName=bitspan-operator paths=./operator/... output:dir=helm/bitspan/files

check-generated: ## Fail if a generated file is stale
	deploy/check-generated $(MAKE) generate
