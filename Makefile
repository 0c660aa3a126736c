PYTHON ?= python3
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"$$/\1/p' operator/podoverlay/version.py)
IMAGE_REPOSITORY ?= podoverlay
IMAGE ?= $(IMAGE_REPOSITORY):$(VERSION)
BUILDER ?= $(shell docker info >/dev/null 2>&1 && echo docker || echo buildah)
BIN := .venv/bin
OFFLINE = unshare --net $(if $(filter 0,$(shell id -u)),,--map-root-user) sh -c 'ip link set lo up && exec "$$@"' --
FETCH_KUBERNETES = $(BIN)/python -c 'from tests.support.clusters import *; kubernetes_binaries(KUBERNETES)'

# Commands start several times slower if Python may not keep its bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-image test-controllers test-node test-dist lint bench generate lock image dist check-tag e2e-kind

demo: .venv/.sandbox
	$(BIN)/podoverlay demo

# KUBERNETES=1.30 tests against another version.
# The fault tests mostly wait, so it takes three workers to keep two cores busy.
test: .venv/.dev
	$(BIN)/pytest -q -n 3 --dist loadgroup --no-loadscope-reorder -m "not image and not controllers and not node and not dist"

# With CONTROLLERS set, buildah also runs the image beside them. These settings work inside a container too.
test-image: export BUILDAH_ISOLATION ?= chroot
test-image: export STORAGE_DRIVER ?= vfs
test-image: export TEST_IMAGE = $(IMAGE)
test-image: export BUILDER := $(BUILDER)
test-image: .venv/.dev image
	$(BIN)/pytest -q tests/image
	$(if $(and $(CONTROLLERS),$(filter buildah,$(BUILDER))),$(MAKE) test-controllers)

# KubeRay dials its dashboards by name, so the tests get a network with loopback alone.
test-controllers: .venv/.dev
	@$(FETCH_KUBERNETES)
	$(if $(CONTROLLERS),$(OFFLINE)) $(BIN)/pytest -q tests/controllers

# ONLY="rescues" picks some by name.
test-node: .venv/.dev
	$(BIN)/pytest -q tests/node -k "$(ONLY)"

test-dist: dist
	$(BIN)/pytest -q -m dist tests/project/test_dist_installs.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY="latency rollout" picks some. With CONTROLLERS set, Gatekeeper and Kyverno join, on loopback alone.
bench: .venv/.dev
	@$(FETCH_KUBERNETES)
	$(if $(CONTROLLERS),$(OFFLINE)) $(BIN)/python -m benchmarks $(ONLY)

generate: .venv/.dev
	$(BIN)/python -m tools.generate

lock: .venv/.dev
	$(BIN)/uv pip compile -q --upgrade --universal --no-header --no-annotate --python-version 3.11 \
		pyproject.toml -o requirements.lock
	$(BIN)/uv pip compile -q --upgrade --universal --no-header --no-annotate --python-version 3.11 \
		--all-extras --constraint requirements.lock pyproject.toml -o requirements-dev.lock

image:
	@command -v $(BUILDER) >/dev/null || { echo "make image needs Docker or buildah." >&2; exit 2; }
	$(BUILDER) build -t $(IMAGE) .

# IMAGE_REPOSITORY is where install.yaml and the chart will look for the image.
dist: .venv/.dev
	$(BIN)/python -m tools.dist --image-repository='$(IMAGE_REPOSITORY)'

check-tag:
	@[ "$$RELEASE_TAG" = "v$(VERSION)" ] || { \
		echo "RELEASE_TAG is '$$RELEASE_TAG', but operator/podoverlay/version.py asks for 'v$(VERSION)'." >&2; exit 2; }

e2e-kind:
	@bash tools/e2e-kind.sh

.venv/.sandbox: pyproject.toml requirements-dev.lock | $(BIN)/pip
	$(BIN)/pip install -q -c requirements-dev.lock -e '.[sandbox]'
	@touch $@

# uv installs these many packages several times quicker than pip.
.venv/.dev: pyproject.toml requirements-dev.lock | $(BIN)/pip
	$(BIN)/pip install -q -c requirements-dev.lock uv
	$(BIN)/uv pip install -q --system-certs --python .venv -c requirements-dev.lock -e '.[sandbox,dev]'
	@touch $@ .venv/.sandbox

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("podoverlay needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
