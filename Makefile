PREFIX ?= $(HOME)/.local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64

export CGO_ENABLED := 0
export PATH := $(CURDIR)/bin:$(PATH)
GO_BUILD := go build -trimpath -ldflags '-s -w -X github.com/millrace/millrace/internal/base/cli.Version=$(VERSION)'
# Four programs are built. The other commands are links to train or to trim, or copies where there are no links.
PROGRAMS := trim tokenize shards train
COMMANDS := $(filter-out eval,$(notdir $(wildcard cmd/*)))
alias = for name in $(filter-out $(PROGRAMS),$(COMMANDS)) eval; do \
	case $$name in eval | evaluate | infer) file=train ;; *) file=trim ;; esac; \
	rm -f "$(1)/$$name"; ln -s $$file "$(1)/$$name" 2>/dev/null || cp "$(1)/$$file" "$(1)/$$name"; done

.PHONY: build install uninstall test lint demo gloo bench fuzz gpu-estimate gpu-archive gpu-check dist clean

build:
	$(GO_BUILD) -o bin/ $(addprefix ./cmd/,$(PROGRAMS))
	@$(call alias,bin)

install: build
	mkdir -p "$(DESTDIR)$(PREFIX)/bin"
	install $(addprefix bin/,$(PROGRAMS)) $(wildcard bin/libmillrace-gloo.so) "$(DESTDIR)$(PREFIX)/bin/"
	@$(call alias,$(DESTDIR)$(PREFIX)/bin)
	@scripts/completions bin "$(DESTDIR)$(PREFIX)/share" $(COMMANDS)
	@echo "Installed in $(PREFIX)/bin; put that on your PATH if it is not."

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && for name in $(COMMANDS) eval libmillrace-gloo.so; do rm -f bin/$$name \
		share/bash-completion/completions/$$name share/zsh/site-functions/_$$name share/fish/vendor_completions.d/$$name.fish; done

test:
	go test -trimpath -timeout 20m $(TESTFLAGS) ./...

# golangci-lint keys its findings by content but stores them with absolute paths, and then reads //nolint from those
# paths. A cache filled from another folder therefore gives false findings, so each location has its own.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint$(CURDIR)
lint:
	@test -z "$$(gofmt -l .)" || { gofmt -d .; exit 1; }
	@! grep -rnE --include='*_test.go' '(if|;|&&|\|\|) math\.Abs\(.*\) >=? ' . || { echo 'NaN passes these checks: write !(math.Abs(x) <= limit)'; exit 1; }
	go vet -trimpath ./...
	cd internal/base/simd/gen && go vet -trimpath ./...
	GOFLAGS="$$GOFLAGS -trimpath" golangci-lint run ./...
	cd internal/base/simd/gen && GOFLAGS="$$GOFLAGS -trimpath" golangci-lint run ./...

# make demo AUDIO=dir runs on a folder of yours, with a subfolder for each speaker.
demo: build
	@recipes/demo/run demo $(if $(AUDIO),"$(AUDIO)")

# Only training on several CPU processes needs this. It takes a C++ compiler and Debian's libgloo-dev.
gloo:
	mkdir -p bin
	$(CXX) -std=c++17 -O3 -shared -fPIC -o bin/libmillrace-gloo.so internal/trainer/cluster/gloo/shim/shim.cc -lgloo

# make bench JOBS='speaker tokenize' runs only some.
bench: build
	"$$(bench/setup)" -B bench/run.py --openblas "$$(bench/setup openblas)" $(JOBS)

FUZZTIME ?= 5m
fuzz:
	scripts/fuzz $(FUZZTIME)

# make gpu-estimate JOBS='--kernels lm-162M' shows one job, kernel by kernel.
gpu-estimate:
	@go run -trimpath ./bench/estimate $(JOBS)

# What a machine with a card needs to check and time Millrace: no Go, network or checkout.
DIST ?= dist
XZ_OPT ?= -9
gpu-archive:
	rm -rf "$(DIST)/gpu-check"
	GOOS=linux GOARCH=$(or $(GOARCH),amd64) $(GO_BUILD) -o "$(DIST)/gpu-check/bin/" ./cmd/train ./cmd/tokenize ./bench/gpucheck
	mv "$(DIST)/gpu-check/bin/gpucheck" "$(DIST)/gpu-check/run"
	mkdir "$(DIST)/gpu-check/peer"
	cp LICENSE bench/gpu_peer.py "$(DIST)/gpu-check/"
	cp bench/peer/lm.py bench/peer/speaker.py "$(DIST)/gpu-check/peer/"
	XZ_OPT='$(XZ_OPT)' tar -C "$(DIST)" -cJf "$(DIST)/gpu-check.tar.xz" gpu-check
	rm -r "$(DIST)/gpu-check"

OUT ?= $(DIST)/gpu-report
gpu-check:
	$(MAKE) gpu-archive GOARCH=$$(go env GOHOSTARCH) XZ_OPT=-0
	tar -C "$(DIST)" -xf "$(DIST)/gpu-check.tar.xz"
	"$(DIST)/gpu-check/run" "$(OUT)"

dist: build
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		name=millrace-$(VERSION)-$${platform%/*}-$${platform#*/}; echo "dist/$$name.tar.gz"; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} $(GO_BUILD) -o dist/$$name/bin/ $(addprefix ./cmd/,$(PROGRAMS)); \
		(cd dist/$$name && $(call alias,bin)); \
		scripts/completions bin dist/$$name/share $(COMMANDS); \
		cp -R LICENSE README.md docs recipes dist/$$name/; \
		tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; \
	done
	cd dist && { sha256sum *.tar.gz 2>/dev/null || shasum -a 256 *.tar.gz; } > SHA256SUMS

clean:
	rm -rf bin dist demo
