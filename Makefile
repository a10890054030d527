# Needs Go, make and git. Tests that lack root or a program skip and say why.

VERSION ?= 0.3.0
COMMIT ?= $(shell test -e .git && git describe --always --dirty --abbrev=40 --exclude='*')
DIST = dist
# gRPC's tracing uses templates, with which the linker keeps every exported method.
# That is 6 MiB more of the daemon in memory.
GO_BUILD = CGO_ENABLED=0 go build -tags grpcnotrace -trimpath -ldflags '-s -w -X main.release=$(VERSION) -X main.commit=$(COMMIT)'
GOLANGCI_LINT = bin/tools/golangci-lint-v2.15.0/golangci-lint

.PHONY: build demo test test-vm lint bench drill drill-full-size package clean

build:
	$(GO_BUILD) -o bin/crater-sidecar ./cmd/crater-sidecar

demo: build
	go run ./cmd/crater-drill demo --sidecar bin/crater-sidecar

# No cached results: many tests build the daemon, which the cache cannot see.
test:
	go test -count=1 -p 2 -parallel 4 -timeout 40m ./...

# Needs root, mmdebstrap and qemu-system-x86, and with CI set fails without them.
# The guest's image is kept in bin/vm.
test-vm:
	CI=true go test -tags vm -count=1 -v -timeout 90m ./vm $(VM_FLAGS)

lint: $(GOLANGCI_LINT)
	go vet -tags bench,vm ./...
	$(GOLANGCI_LINT) run --build-tags bench,vm ./...

bench:
	go test -tags bench -run '^$$' -bench . -benchtime 1x -timeout 60m ./bench

drill drill-full-size: build
	go run ./cmd/crater-drill run --sidecar bin/crater-sidecar $(DRILL_FLAGS)

package:
	VERSION=$(VERSION) COMMIT=$(COMMIT) systemd/package/build.sh $(DIST)

clean:
	rm -rf bin dist

# Tools are pinned here, and kept out of go.mod.
$(GOLANGCI_LINT):
	GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
