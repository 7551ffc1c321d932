PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: run test lint bench weights docs city notebooks paper

run: .venv/installed
	$(BIN)/python -m vecsim run scenarios/urban.yaml

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n auto tests/engine/test_pairwise.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	@$(BIN)/python -m benchmarks.peers

# One notebook runs gapo, which needs torch.
notebooks: .venv/installed-notebooks .venv/installed-train
	$(BIN)/jupyter lab --ip 127.0.0.1 analysis

paper: .venv/installed
	$(BIN)/python -m vecsim_agents.lysac.figures

AGENTS := agents/vecsim_agents
LYSAC := $(foreach scenario,urban paper,$(foreach v,0 25 100 200,$(AGENTS)/lysac/weights/$(scenario)-V$(v).safetensors))

# Add -j2 to train two at a time.
GAPO := $(AGENTS)/gapo/weights/multihop.safetensors
MLP := $(AGENTS)/gapo/mlp_weights/multihop.safetensors
weights: $(LYSAC) $(AGENTS)/sac/weights/urban.safetensors $(GAPO) $(MLP)

$(AGENTS)/sac/weights/urban.safetensors: ARGUMENTS = scenarios/urban.yaml --controller sac --set controller.training.updates=50000
$(LYSAC): ARGUMENTS = scenarios/$(subst -V,.yaml --controller lysac --set controller.V=,$(basename $(@F)))
$(GAPO): ARGUMENTS = scenarios/multihop.yaml --controller gapo
$(MLP): ARGUMENTS = scenarios/multihop.yaml --controller ppo-mlp --set controller.training.iterations=600 --set controller.training.snapshots=1
$(LYSAC) $(AGENTS)/sac/weights/urban.safetensors $(GAPO) $(MLP): FORCE | .venv/installed-train
	output_directory=$$(mktemp -d) && $(BIN)/python -m vecsim train $(ARGUMENTS) --out $$output_directory && cp $$output_directory/weights.safetensors $@

FORCE:

docs: .venv/installed
	$(BIN)/python -m docs.generators

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@ .venv/installed

# The town of scenarios/city.yaml.
city: .venv/installed-sumo
	cd $$(mktemp -d) && PATH=$(CURDIR)/$(BIN):$$PATH && tools=$$(python -c "import sumo; print(sumo.SUMO_HOME)")/tools \
	&& netgenerate --grid --grid.x-number 7 --grid.y-number 5 --grid.length 150 --tls.guess --no-turnarounds -o net.xml.gz \
	&& python $$tools/randomTrips.py -n net.xml.gz -e 400 -p 0.8 --seed 1 --min-distance 400 -o trips.xml \
	&& sumo -n net.xml.gz -r trips.xml --end 360 --device.fcd.begin 300 --fcd-output.attributes x,y,speed --fcd-output fcd.csv.gz \
	&& gzip -dc net.xml.gz | sed '/<!-- generated/,/-->/d' | gzip -n > $(CURDIR)/scenarios/city.net.xml.gz \
	&& cp fcd.csv.gz $(CURDIR)/scenarios/city.fcd.csv.gz
