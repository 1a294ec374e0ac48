BIN := .venv/bin
# uv provides the Python of .python-version, whatever python3 is. Without uv on PATH, it is installed in .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
BUILD_INPUTS := $(wildcard cext/*) setup.py pyproject.toml constraints.txt

.PHONY: demo test lint constraints clean

demo: .venv/installed-lab
	$(BIN)/mothtrap demo --out demo-results

# The pytest workers already occupy every core, so library threads would only add contention.
test: .venv/installed-test
	$(MAKE) --jobs 2 --output-sync lint .venv/test-packages
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile
	scripts/test-arm64

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Pins every library at its latest release. Run `make test` before committing the result.
constraints: .venv/created
	$(UV) pip compile --quiet --upgrade --all-extras --no-header --no-annotate --python $(BIN)/python \
		pyproject.toml --output-file constraints.txt

clean:
	rm -rf .uv .venv build demo-results edge/mothtrap/kernels/*.so

.uv/bin/uv:
	scripts/need-debian-packages python3-venv
	python3 -m venv .uv
	.uv/bin/pip install --quiet --constraint constraints.txt uv

.venv/created: .python-version | $(UV)
	scripts/need-debian-packages build-essential
	$(UV) venv --quiet --clear .venv
	touch $@

# The stem names the extra to install.
.PRECIOUS: .venv/installed-%
.venv/installed-%: $(BUILD_INPUTS) .venv/created
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --reinstall-package mothtrap \
		--constraint constraints.txt --build-constraint constraints.txt --editable '.[$*]'
	$(BIN)/python -m compileall -q edge tools
	touch $@

.venv/test-packages: .venv/created
	scripts/need-debian-packages git mosquitto chromium
	touch $@
