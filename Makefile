# Each target does its own set-up. Environments live outside the checkout and are reused.
# TORCH may name several releases. `make test` then runs JOBS of them at a time, and prints each when it ends.
TORCH ?= 2.13.0
JOBS ?= 2
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/torchshims
TOX = $(CACHE)/tools/bin/tox --workdir $(CACHE)/envs
COMMA = ,
ENV = $(subst $() ,$(COMMA),$(addprefix t,$(subst .,_,$(TORCH))))

# Old torch needs old Python. uv takes pyenv's where there are some, and else downloads one. It has no 3.7.
export PATH := $(PATH)$(foreach bin,$(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.*/bin),:$(bin))
export PATH := $(subst $() :,:,$(PATH))
# uv does not read pip's settings, and its cache would keep a second copy of every torch.
export UV_NO_CACHE = 1
ifdef PIP_FIND_LINKS
export UV_FIND_LINKS ?= $(PIP_FIND_LINKS)
endif

.PHONY: doctor test quick lint bench matrix models converters sweep

doctor: $(CACHE)/tools/bin/tox
	$(TOX) -q -e $(ENV) -- -m torchshims doctor

# ONLY goes to pytest, as in ONLY=tests/cli.
test: $(CACHE)/tools/bin/tox
	$(TOX) $(if $(word 2,$(TORCH)),run-parallel -p $(JOBS) --parallel-no-spinner,run) -e $(ENV) -- -m pytest $(ONLY)

# Tests the checkout on the first release in TORCH. tests/conftest.py lists the slow tests that it leaves out.
# With PYTHONDONTWRITEBYTECODE, each interpreter would compile torch anew. tox drops that variable too.
FIRST = t$(subst .,_,$(firstword $(TORCH)))
quick: $(CACHE)/tools/bin/tox
	test -x $(CACHE)/envs/$(FIRST)/bin/pytest || $(TOX) -q -e $(FIRST) --notest
	env -u PYTHONDONTWRITEBYTECODE $(CACHE)/envs/$(FIRST)/bin/python -m pytest -m "not slow" $(ONLY)

lint: $(CACHE)/tools/bin/tox
	$(TOX) -e lint

# Needs valgrind. Two releases, as they have different shims.
bench: $(CACHE)/tools/bin/tox
	$(TOX) -q -e t1_11_0,t2_13_0 -- -m benchmarks $(ONLY)

# Every release in tox.ini, each in an environment that is dropped after its run.
matrix: $(CACHE)/tools/bin/tox
	$(CACHE)/tools/bin/python scripts/matrix.py $(ONLY)

# Published models by every route, JOBS at a time, for docs/models.md. ONLY is a regex that picks some and leaves the
# page alone. RESUME=1 keeps the results of an earlier run.
models: $(CACHE)/tools/bin/tox
	$(TOX) -q -e t2_13_0-models --notest
	env -u PYTHONDONTWRITEBYTECODE $(CACHE)/envs/t2_13_0-models/bin/python -m models --cache $(CACHE) --jobs $(JOBS) $(if $(RESUME),--resume) $(if $(ONLY),--only '$(value ONLY)')

# The real converters, for docs/converters.md. QUICK=1 takes a few idioms, and ONLY those tools or idioms whose names
# hold its text. Both leave the page alone.
converters: $(CACHE)/tools/bin/tox
	test -x $(CACHE)/envs/t2_13_0/bin/pytest || $(TOX) -q -e t2_13_0 --notest
	env -u PYTHONDONTWRITEBYTECODE $(CACHE)/envs/t2_13_0/bin/python -m converters --cache $(CACHE) --jobs $(JOBS) $(if $(QUICK),--quick) --only '$(value ONLY)'

# torch's own samples of its ops through both ONNX exporters, for the table in docs/shims/onnx.md. ONLY is a regex that
# picks ops for the TorchScript-based exporter, and leaves the page alone.
sweep: $(CACHE)/tools/bin/tox
	test -x $(CACHE)/envs/t2_13_0/bin/pytest || $(TOX) -q -e t2_13_0 --notest
	env -u PYTHONDONTWRITEBYTECODE $(CACHE)/envs/t2_13_0/bin/python -m sweep --jobs $(JOBS) $(if $(ONLY),--only '$(value ONLY)',--table)

$(CACHE)/tools/bin/tox:
	python3 -m venv $(CACHE)/tools
	$(CACHE)/tools/bin/python -m pip install -q tox tox-uv "pip>=22.3"
