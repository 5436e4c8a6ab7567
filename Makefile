PYTHON ?= python3
LINTERS := target/linters

.PHONY: build demo test lint setup

build: setup
	cargo build --release --locked

demo: build
	target/release/forage train recipes/demo.toml --out runs/demo

test: setup
	cargo test --release --locked

lint: setup $(LINTERS)/installed
	cargo fmt --check
	cargo clippy --release --locked --all-targets -- -D warnings
	PYTHONPATH=$(LINTERS) $(PYTHON) -m mypy
	$(LINTERS)/bin/ruff check .
	$(LINTERS)/bin/ruff format --check .

# CUDA=1 also fetches the libraries that a GPU needs.
setup:
	@$(PYTHON) scripts/fetch_libtorch.py $(if $(CUDA),--cuda)

$(LINTERS)/installed: scripts/requirements-lint.txt
	$(PYTHON) -m pip install --quiet --upgrade --target $(LINTERS) -r $<
	touch $@
