export CGO_ENABLED := 0

INSTALL := go run ./test/tools/cmd/install

# Installed before the tests, where their progress shows. A test that needs another program installs it itself.
SERVERS := kube-apiserver kube-controller-manager kubectl etcd git gitea flux source-controller kustomize-controller

# Most of a test's time goes to waiting on its cluster, so two cores carry more than two tests.
TESTFLAGS ?= -count=1 -timeout=40m -p=2 -parallel=4

.PHONY: build test lint demo

build:
	go build -o bin/fluxstrap ./cmd/fluxstrap

test:
	@echo "Checking the test programs. The first run installs them and compiles two Flux controllers, which takes some minutes."
	@$(INSTALL) $(SERVERS) >/dev/null
	go test $(TESTFLAGS) ./...

lint:
	go vet ./...
	linter="$$($(INSTALL) golangci-lint)" && "$$linter" run ./...

demo:
	@go run ./test/demo
