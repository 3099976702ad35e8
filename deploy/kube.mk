# Generated files, the image, the release archives and the Kubernetes tests.

# generator NAME is the path of a program that deploy/tools/go.mod pins.
generator = $(shell go -C deploy/tools tool -n $(1))
KUBE_TOOLS := $(CURDIR)/.tools/kube/bin

$(KUBE_TOOLS)/buf $(KUBE_TOOLS)/helm &:
	micromamba create -q -y -p .tools/kube -c conda-forge buf=1.66.0 kubernetes-helm=4.2.0

.PHONY: generate generate-api generate-grpc check-generated

generate: generate-api generate-grpc ## Write every generated file

generate-api: ## Write the deep copies, the CRDs and the operator's RBAC rules
	$(call generator,controller-gen) object paths=./policy/... paths=./operator/api/...
	$(call generator,controller-gen) crd paths=./operator/api/... output:dir=helm/bitspan/crds
	$(call generator,controller-gen) rbac:roleName=bitspan-operator paths=./operator/... output:dir=helm/bitspan/files

generate-grpc: $(KUBE_TOOLS)/buf
	cd deploy/tools && $(KUBE_TOOLS)/buf generate

check-generated: ## Fail if a generated file is stale
	deploy/check-generated $(MAKE) generate
