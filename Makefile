PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install version dist demo recording test test-quick test-argocd test-crossplane test-flux test-cert-manager test-e2e test-node node-up node-reload node-down lint generate bench faults soak stories no-harm pins

.venv/ready: requirements/dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r requirements/dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	touch $@

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
REPOSITORY = $(or $(IMAGE),$(error name a repository that your nodes can pull from: IMAGE=registry.example.com/you/deletionguard))
HELM_INSTALL := helm upgrade --install --namespace deletionguard-system --create-namespace

# Builds and pushes the image, and installs or upgrades it in kubectl's cluster. ARGS goes to Helm.
install:
	docker build --tag $(REPOSITORY):$(VERSION) .
	docker push $(REPOSITORY):$(VERSION)
	$(HELM_INSTALL) deletionguard-crds charts/deletionguard-crds
	$(HELM_INSTALL) deletionguard charts/deletionguard --reset-then-reuse-values --wait \
	  --set image.repository=$(REPOSITORY) --set recycleBin.enabled=true $(ARGS)

version:
	@echo $(VERSION)

# The files of a release: the wheel, its SBOM, and the charts with IMAGE as their default image.
dist: .venv/ready
	rm -rf dist build/chart && mkdir -p build && cp -r charts/deletionguard build/chart
	sed -i 's|^  repository: ""|  repository: "$(REPOSITORY)"|' build/chart/values.yaml
	helm package build/chart charts/deletionguard-crds --destination dist
	$(BIN)/hatchling build --target wheel --directory dist
	$(PYTHON) -m venv build/sbom
	build/sbom/bin/pip install --quiet --disable-pip-version-check --require-hashes -r requirements/sbom.txt
	build/sbom/bin/cyclonedx-py requirements requirements/runtime.txt --pyproject pyproject.toml \
	  --output-reproducible --output-file dist/sbom.cdx.json

demo: .venv/ready
	$(BIN)/deletionguard demo

# Rewrites the README's recording of the demo.
recording: .venv/ready
	$(BIN)/python docs/images/record_demo.py

# The control plane's programs then take more memory and less CPU.
test faults soak stories no-harm: export GOGC ?= 400
test: export GOMAXPROCS ?= 1
# Each worker would otherwise compile the package and rewrite the tests' assertions anew.
unexport PYTHONDONTWRITEBYTECODE

test: .venv/ready
	$(BIN)/pytest -n 4 $(ARGS)

test-quick: .venv/ready
	$(BIN)/pytest -m 'not cluster' $(ARGS)

# See docs/reference/real-node.md for what it needs. The namespace has no network, so run `make test` once before.
test-argocd: .venv/ready
	DELETIONGUARD_ARGOCD=$(abspath $(or $(ARGOCD),$(error name the binary: ARGOCD=/path/to/argocd))) \
	  DELETIONGUARD_BITNAMI=$(abspath $(BITNAMI)) \
	  unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/install/test_argocd.py \
	    tests/install/test_argocd_certificate.py tests/install/test_argocd_recycle_bin.py \
	    tests/secrets/test_argocd.py tests/audit/test_differential.py::test_argocd $(ARGS)'

# See docs/crossplane.md for what it needs. As for Argo CD, run `make test` once before.
test-crossplane: export DELETIONGUARD_ARGOCD = $(abspath $(ARGOCD))
test-crossplane: .venv/ready
	DELETIONGUARD_CROSSPLANE=$(abspath $(or $(CROSSPLANE),$(error name the directory: CROSSPLANE=DIR))) \
	  unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/crossplane $(ARGS)'

# See docs/reference/real-node.md for these two.
test-flux: .venv/ready
	DELETIONGUARD_FLUX=$(abspath $(or $(FLUX),$(error name the directory: FLUX=DIR))) \
	  $(BIN)/pytest tests/install/test_flux.py tests/install/test_flux_helm.py \
	    tests/audit/test_differential.py::test_flux $(ARGS)

test-cert-manager: .venv/ready
	DELETIONGUARD_CERT_MANAGER=$(abspath $(or $(CERT_MANAGER),$(error name the directory: CERT_MANAGER=DIR))) \
	  $(BIN)/pytest tests/install/test_cert_manager.py $(ARGS)

# See docs/reference/real-node.md for these five. A real cluster pulls images and attaches disks, so waits are longer.
test-e2e: export DELETIONGUARD_PATIENCE ?= 300
test-e2e: .venv/ready
	DELETIONGUARD_E2E_KUBECONFIG=$(abspath $(or $(CLUSTER),$(error name a cluster: CLUSTER=/path/to/kubeconfig))) \
	DELETIONGUARD_E2E_IMAGE=$(or $(IMAGE),$(error name the image: IMAGE=REPOSITORY:TAG)) \
	DELETIONGUARD_E2E_STORAGE_CLASS=$(or $(STORAGE_CLASS),$(error name a class: STORAGE_CLASS=NAME)) \
	DELETIONGUARD_E2E_SNAPSHOT_CLASS=$(or $(SNAPSHOT_CLASS),$(error name a class: SNAPSHOT_CLASS=NAME)) \
	  $(BIN)/pytest tests/e2e $(ARGS)

CSI_PROGRAMS = $(or $(CSI),$(error name the directory of the CSI programs: CSI=DIR))
test-node: .venv/ready
	$(BIN)/python -m tests.node test --csi $(CSI_PROGRAMS) -- $(ARGS)

node-up: .venv/ready
	$(BIN)/python -m tests.node up --csi $(CSI_PROGRAMS)

node-reload: .venv/ready
	$(BIN)/python -m tests.node reload

node-down: .venv/ready
	$(BIN)/python -m tests.node down

# These take minutes: see docs/reference/benchmarks.md. The soak reads SEED and DELETIONS, and no-harm reads SEED.
faults: .venv/ready
	DELETIONGUARD_LONG=1 $(BIN)/pytest -qs tests/faults/test_kills.py -m long $(ARGS)

soak: .venv/ready
	DELETIONGUARD_LONG=1 DELETIONGUARD_PATIENCE=180 $(BIN)/pytest -qs tests/faults/test_soak.py $(ARGS)

stories: .venv/ready
	DELETIONGUARD_LONG=1 $(BIN)/pytest -qs tests/lineage -k long $(ARGS)

no-harm: .venv/ready
	DELETIONGUARD_LONG=1 $(BIN)/pytest -qs tests/harm/test_differential.py -k 'long or recycle_bin' $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks $(ARGS)
	$(BIN)/python benchmarks/plan.py

generate: .venv/ready
	$(BIN)/python -m deletionguard.install

# Needs uv.
pins:
	uv pip compile -q pyproject.toml $(PIN_FLAGS) -o requirements/runtime.txt
	uv pip compile -q pyproject.toml $(PIN_FLAGS) --all-extras -o requirements/dev.txt
	echo cyclonedx-bom | uv pip compile -q - $(PIN_FLAGS) -o requirements/sbom.txt
PIN_FLAGS := --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
