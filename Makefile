PYTHON ?= python3
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)

# uv finds or downloads the interpreter that .python-version names. Without one on the PATH, it is
# installed into .uv.
LOCAL_UV := .uv/$(SCRIPTS)/uv
UV ?= $(if $(shell uv --version 2>/dev/null),uv,$(LOCAL_UV))

# $(call option,--flag,VARIABLE) passes a variable that is set, quoted against shell expansion.
option = $(if $(value $(2)),$(1) '$(subst ','\'',$(value $(2)))')

.PHONY: predict-grid setup test lint docs plugin

predict-grid: setup
	@$(BIN)/geoliv predict-grid $(call option,--catalog,CATALOG) $(call option,--out,OUT) \
		$(call option,--model,MODEL) $(call option,--area,AREA) $(call option,--year,YEAR) \
		$(call option,--recipe,RECIPE) $(call option,--,DATASET)

setup: .venv/installed sample

# With a test process on every core, OpenMP threads would only wait for each other.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/zensical build --strict --clean

plugin: .venv/installed
	$(BIN)/python qgis_plugin/build.py dist

# From the root directory: in this one, pyenv refuses to run if it lacks the pinned version.
$(LOCAL_UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/$(SCRIPTS)/python -m pip install --quiet uv

.venv/created: .python-version | $(filter $(LOCAL_UV),$(UV))
	$(UV) venv --clear --seed .venv
	@touch $@

.venv/installed: .venv/created pyproject.toml constraints.txt | $(filter $(LOCAL_UV),$(UV))
	$(UV) pip install --python .venv --constraint constraints.txt --editable ".[dev]"
	@touch $@

sample: | .venv/installed
	@$(BIN)/python -c "import geoliv; geoliv.init('.')"
