PYTHON ?= python3
PORT ?= 50051
LOAD_PORT ?= 50052

BIN := .venv/bin
READY := .venv/.ready
OPTIMUM := .venv/optimum/.ready
DEFAULT_BUNDLE := bundles/nli-MiniLM2-L6-H768

.PHONY: run export loadtest test test-install test-optimum demo-model lint proto bench parity accuracy faithfulness stress gpu-check

run: $(READY)
	$(BIN)/igserve demo --port $(PORT)

# make export [MODEL=name-or-path] [OUT=folder] [ARGS="--labels a,b,c"]
export: $(READY)
	$(BIN)/igserve export $(if $(MODEL),"$(MODEL)") $(if $(OUT),--out "$(OUT)") $(ARGS)

# make loadtest [SERVER=host:port] [ARGS="--rate 2,4"]. With no SERVER, it tests the default model on a server of its own.
ifdef SERVER
loadtest: $(READY)
	$(BIN)/igserve loadtest --server $(SERVER) $(ARGS)
else
loadtest: $(DEFAULT_BUNDLE)/manifest.json
	@$(BIN)/igserve serve $(DEFAULT_BUNDLE) --port $(LOAD_PORT) --log-level warning & \
	trap "kill $$! 2>/dev/null; wait" EXIT; \
	$(BIN)/igserve loadtest --server 127.0.0.1:$(LOAD_PORT) --wait 120 $(ARGS)
endif

# With two workers on two cores, a second thread in each would only spin against the other worker.
test: $(READY)
	$(MAKE) --jobs=2 lint .venv/.browser clients/node/node_modules
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# Installs the last commit outside the checkout, in three ways. It takes a few minutes.
test-install: $(READY)
	$(BIN)/pytest -m install $(ARGS)

test-optimum: $(READY) $(OPTIMUM)
	$(BIN)/pytest -m optimum $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/buf lint proto

# Generated code demands at least the grpcio and protobuf that made it, so the oldest supported ones do.
proto: $(READY)
	$(PYTHON) -m venv .venv/protoc
	.venv/protoc/bin/pip install --quiet grpcio-tools==1.66.2 protobuf==5.27.2 "setuptools<81"
	.venv/protoc/bin/python -m grpc_tools.protoc -Iproto --python_out=proto --pyi_out=proto --grpc_python_out=proto \
		proto/igserve/v1/explainer.proto

# make demo-model PAGES=folder: trains the model that `igserve demo` serves, and puts it in its place.
demo-model: $(READY)
	$(if $(PAGES),,$(error PAGES must name the training pages: a folder for each label))
	work=$$(mktemp -d) && trap "rm -r $$work" EXIT \
	&& $(BIN)/python scripts/untrained_demo_model.py "$(PAGES)" $$work \
	&& $(BIN)/igserve finetune --base $$work/untrained --train $$work/train.jsonl --dev $$work/dev.jsonl \
		--out $$work/trained --epochs 6 --batch-size 32 --windows-per-page 12 --learning-rate 1e-3 \
	&& cp $$work/trained/* clients/python/igserve/cli/demo_files/pages

# These take ARGS; docs/performance.md lists them.
bench: $(READY) $(OPTIMUM)
	$(BIN)/python -m benchmarks.speed $(ARGS)

parity: $(READY)
	$(BIN)/python -m benchmarks.parity $(ARGS)

accuracy: $(READY)
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

faithfulness: .venv/.shap
	$(BIN)/python -m benchmarks.faithfulness $(ARGS)

stress: $(READY)
	$(BIN)/python -m benchmarks.stress $(ARGS)

# Installs nothing, so that it runs offline in a GPU machine's own environment.
gpu-check:
	PYTHONPATH=proto:runtime:export:clients/python:$$PYTHONPATH \
		$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

# The reports' tests use a Chromium from PATH, or else Playwright's own.
.venv/.browser: $(READY)
	command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq -y chromium; } \
		|| $(BIN)/playwright install --only-shell chromium
	touch $@

# It brings a compiler with it, which nothing else needs.
.venv/.shap: $(READY)
	$(BIN)/pip install --quiet "shap>=0.46"
	touch $@

clients/node/node_modules: clients/node/package-lock.json
	npm ci --prefix clients/node --no-audit --no-fund
	touch $@

$(DEFAULT_BUNDLE)/manifest.json: | $(READY)
	$(BIN)/igserve export --out $(DEFAULT_BUNDLE)

# Optimum needs an older transformers than igserve does.
$(OPTIMUM): requirements-optimum.txt | $(READY)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r requirements-optimum.txt
	touch $@

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e ".[cpu,ray]"
	touch $@
