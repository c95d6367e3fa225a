PYTHON ?= python3
# Tests compare with transformers. The demo has a venv of its own, to show that it needs neither.
TORCH ?= torch==2.13.0
TORCHVISION ?= torchvision==0.28.0
DEMO := .venv/bin
DEV := .venv-dev/bin

.PHONY: demo test example timm packaging lint gpu

demo: .venv/installed
	$(DEMO)/zoo list
	$(DEMO)/zoo import distilbert-base-uncased
	$(DEMO)/zoo show distilbert-base-uncased
	$(DEMO)/zoo run distilbert-base-uncased --text "Paris is the [MASK] of France."
	$(DEMO)/zoo coverage report

test: .venv-dev/installed .venv-npm/installed example timm
	NODE_PATH=$(CURDIR)/.venv-npm/node_modules \
	$(DEV)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(TESTS)

# From a wheel, an sdist and git; each extra alone; the minimum versions. Each in a fresh venv.
packaging: .venv-dev/installed
	$(DEV)/pytest --numprocesses auto --maxprocesses 4 tests/packaging

# The example plugin is installed in a folder of its own, where no other test finds it.
example: .venv-dev/installed
	$(DEV)/pip install --quiet --no-deps --upgrade --target .venv-example ./plugins/example
	PYTHONPATH=$(CURDIR)/.venv-example $(DEV)/pytest plugins/example/tests

# So are timm and torchvision, whose presence changes what transformers imports.
timm: .venv-dev/installed .venv-npm/installed
	$(DEV)/pip install --quiet --no-deps --upgrade --target .venv-timm timm '$(TORCHVISION)'
	PYTHONPATH=$(CURDIR)/.venv-timm NODE_PATH=$(CURDIR)/.venv-npm/node_modules $(DEV)/pytest -k timm \
		tests/importers/timm tests/plugins/exporters/transformers_js/test_pictures.py

# A Python that has torch and transformers is used as it is, and then nothing is downloaded.
gpu:
	@if $(PYTHON) -c 'import importlib.util as u; exit(not all(map(u.find_spec, ["torch", "transformers"])))'; \
	then $(PYTHON) scripts/gpu.py $(GPU); \
	else $(MAKE) .venv-dev/installed && $(DEV)/python scripts/gpu.py $(GPU); fi

lint: .venv-dev/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEMO)/pip install --quiet --editable .
	touch $@

.venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	$(DEV)/pip install --quiet '$(TORCH)'
	$(DEV)/pip install --quiet --editable '.[all,dev]'
	@# A published TorchScript archive with its ONNX twin. Only its files are used.
	$(DEV)/pip install --quiet --no-deps silero-vad==6.3
	touch $@

# Without npm, the tests that need these are skipped.
.venv-npm/installed: Makefile
	if command -v npm > /dev/null; then \
	npm install --silent --ignore-scripts --no-package-lock --no-audit --no-fund --prefix .venv-npm \
	onnxruntime-web @huggingface/transformers && touch $@; fi
