PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --disable-pip-version-check --no-compile -c constraints.txt
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The install compiles nothing, and the lab starts Python hundreds of times.
unexport PYTHONDONTWRITEBYTECODE
# Feature gates that are alpha in Kubernetes 1.34 and on by default from 1.35 or 1.36.
LATER_DEFAULTS := NominatedNodeNameForExpectation=true,ClearingNominatedNodeNameAfterBinding=true
LATER_DEFAULTS := $(LATER_DEFAULTS),PodTopologyLabelsAdmission=true,DRAExtendedResource=true

.PHONY: demo test lint test-kubelet test-versions test-reports test-upgrade bench chaos manifests settings constraints clean

demo: $(VENV)/.lab
	$(BIN)/fabricfit demo $(ARGS)

test: lint
	.ci/tools $(BIN)
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS="-m 'kubelet and short'" runs the form that CI runs.
test-kubelet: $(VENV)/.dev
	$(BIN)/pytest tests/guest -m kubelet $(ARGS)

test-versions: $(VENV)/.dev
	.ci/tools $(BIN)
	for version in 1.30 1.32 1.34; do \
		FABRICFIT_LAB_KUBERNETES=$$version $(BIN)/pytest -n 3 --dist loadfile tests/e2e $(ARGS) || exit; \
	done
	FABRICFIT_LAB_KUBERNETES=1.34 FABRICFIT_LAB_FEATURE_GATES=$(LATER_DEFAULTS) \
		$(BIN)/pytest -n 3 --dist loadfile tests/e2e $(ARGS)

test-reports: $(VENV)/.dev
	$(BIN)/python -m tests.reports $(ARGS)

test-upgrade: $(VENV)/.dev
	$(BIN)/pytest tests/upgrade -m upgrade $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.throughput $(ARGS)

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

manifests: $(VENV)/.dev
	$(BIN)/python -m deploy.render

settings: $(VENV)/.dev
	$(BIN)/python -m docs.settings_page

constraints: $(VENV)/.dev
	sed -i '2,$$d' constraints.txt
	$(BIN)/pip freeze --exclude-editable >> constraints.txt

clean:
	rm -rf $(VENV) .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

$(BIN)/pip:
	@echo "Creating $(VENV)"
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.lab $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing fabricfit[$*] into $(VENV)"
	@$(INSTALL) --quiet -e '.[$*]'
	@touch $@
