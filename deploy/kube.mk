# Generated files, the image, the release archives and the Kubernetes tests.

VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || echo "v0.0.0-g$$(git rev-parse --short HEAD 2>/dev/null)")
IMAGE ?= bitspan:dev
# The architectures of the image; `make image` takes the first.
ARCHS ?= $(shell go env GOARCH)
PLATFORMS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
RELEASE := dist/release

KUBE_TOOLS := $(CURDIR)/.tools/kube/bin
HELM := $(KUBE_TOOLS)/helm
PROMTOOL := .tools/promtool/usr/bin/promtool
# generator NAME is the path of a program that deploy/tools/go.mod pins.
generator = $(shell go -C deploy/tools tool -n $(1))
# static PLATFORM, PACKAGES builds static programs in dist/PLATFORM.
static = platform=$(1); CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform\#*-} \
	go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o dist/$$platform/ $(2)
pack = go run ./deploy/image $(1) --programs dist --version $(VERSION)

.PHONY: programs image push dist test-alerts test-kube test-kube-slow generate generate-api generate-grpc generate-manifests check-generated

$(KUBE_TOOLS)/buf $(HELM):
	$(CONDA_CREATE) $(CURDIR)/.tools/kube buf=1.66.0 kubernetes-helm=4.2.0

programs:
	set -e; for arch in $(ARCHS); do $(call static,linux-$$arch,./cmd/...); done

image: programs ## Write dist/bitspan-image.tar, tagged IMAGE (bitspan:dev)
	$(call pack,save) --arch $(firstword $(ARCHS)) --output dist/bitspan-image.tar $(IMAGE)

push: programs ## Push the image: make push IMAGE=REGISTRY/REPOSITORY:TAG [ARCHS="amd64 arm64"]
	$(call pack,push) $(addprefix --arch ,$(ARCHS)) $(IMAGE)

dist: programs $(HELM) ## Write the archives, the chart, its image and their checksums in dist/release
	rm -rf $(RELEASE) && mkdir -p $(RELEASE)
	set -e; for target in $(PLATFORMS); do \
		$(call static,$$target,./cmd/bitspan); \
		tar -czf $(RELEASE)/bitspan-$(VERSION)-$$target.tar.gz LICENSE README.md -C dist/$$target bitspan; \
	done
	$(call pack,save) --arch $(firstword $(ARCHS)) --output $(RELEASE)/bitspan-$(VERSION)-image-$(firstword $(ARCHS)).tar bitspan:$(VERSION)
	$(HELM) package helm/bitspan --version $(VERSION:v%=%) --app-version $(VERSION) --destination $(RELEASE)
	cd $(RELEASE) && shasum -a 256 bitspan-* >SHA256SUMS

# conda-forge's Prometheus lacks promtool, so it comes from Debian's package.
$(PROMTOOL):
	mkdir -p .tools/promtool
	cd .tools/promtool && apt-get download -qq prometheus && dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/promtool && rm prometheus_*.deb

test-alerts: $(PROMTOOL) ## Fire each Prometheus alert with promtool; needs Debian
	$(PROMTOOL) test rules deploy/monitoring/alerts_test.yaml
	@for alert in $$(sed -n 's/.*- alert: //p' deploy/monitoring/alerts.yaml); do \
		grep -q "alertname=\"$$alert\".*value: 1" deploy/monitoring/alerts_test.yaml || { echo "no test fires $$alert"; exit 1; }; \
	done

test-kube: image $(STORE) ## Test on a throwaway Kubernetes (needs root); KUBE_TEST_FLAGS go to go test
	BITSPAN_E2E_IMAGE=$(IMAGE) e2e/kube/run $(KUBE_TEST_FLAGS)

# The slow tests upgrade from this commit, the last release.
dist/released/dist/bitspan-image.tar:
	mkdir -p dist/released && git archive 8dc7bb1 | tar -x -C dist/released
	$(MAKE) -C dist/released image IMAGE=bitspan:released VERSION=released

test-kube-slow: image $(STORE) dist/released/dist/bitspan-image.tar ## The operator's longer tests: an upgrade, power cuts, drains, legacy migration, Valkey, certificates, backups
	BITSPAN_E2E_IMAGE=$(IMAGE) BITSPAN_E2E_SLOW=1 e2e/kube/run -tags kube,slow -run TestSlow -timeout 90m $(KUBE_TEST_FLAGS)

generate: generate-api generate-grpc generate-manifests ## Write every generated file

generate-api:
	$(call generator,controller-gen) object paths=./policy/... paths=./operator/api/...
	$(call generator,controller-gen) crd paths=./operator/api/... output:dir=helm/bitspan/crds
	$(call generator,controller-gen) rbac:roleName=bitspan-operator paths=./operator/... output:dir=helm/bitspan/files
	go run ./deploy/reference helm/bitspan/crds/*.yaml >docs/resources.md

generate-grpc: $(KUBE_TOOLS)/buf
	set -e; cd deploy/tools; for api in controlapi agentapi; do $(KUBE_TOOLS)/buf generate ../../internal/$$api --output ../../internal/$$api; done

generate-manifests: generate-api $(HELM)
	$(HELM) template bitspan helm/bitspan --namespace bitspan-system \
		--set operator.allNamespaces=true,cluster.enabled=false >deploy/manifests/operator.yaml
	$(HELM) template demo helm/bitspan --namespace default --no-hooks \
		--set operator.enabled=false,networkPolicy.operatorNamespace=bitspan-system >deploy/manifests/demo.yaml

check-generated: ## Fail if a generated file is stale
	deploy/check-generated $(MAKE) generate
