# The slow suites, which `make test` leaves out. ARGS go to pytest. Each shows its figures as it runs.
.PHONY: check-image check-kubernetes check-monitoring check-python check-recovery check-rollout stress fuzz

# As in CI, a missing program is a failure: a suite that is asked for by name must not pass by skipping.
SUITE := CI=true $(BIN)/pytest --verbose --capture=no
IMAGES := cpu gpu train
KUBERNETES := $(abspath $(VENV))/kubernetes

# Builds and runs the CPU image. For others: make check-image ARGS="cpu train gpu"
check-image: $(VENV)/.dev
	$(SUITE) -m deploy tests/deploy/test_image.py \
		$(addprefix --image=,$(filter $(IMAGES),$(ARGS))) $(filter-out $(IMAGES),$(ARGS))

# Validates the manifests against a real API server on loopback.
check-kubernetes: $(VENV)/.dev $(KUBERNETES)/.ready
	PATH="$(KUBERNETES)/bin:$$PATH" $(SUITE) -m deploy tests/deploy/test_kubernetes.py $(ARGS)

# Tests the alert rules, then runs them and the dashboard's queries in a real Prometheus. Needs prometheus and promtool.
check-monitoring: $(VENV)/.dev
	$(SUITE) -m deploy tests/deploy/test_alerts.py $(ARGS)

# Installs from wheels alone, trains and serves. Needs micromamba and minio. To try a later Python: ARGS="--python 3.15"
check-python: $(VENV)/.dev
	$(SUITE) -m deploy tests/deploy/test_pythons.py $(ARGS)

# Two replicas behind a proxy, through a rolling restart and a promotion. Needs haproxy.
check-rollout: $(VENV)/.dev
	$(SUITE) -m deploy tests/deploy/test_rolling_restart.py $(ARGS)

# Thirty simulated days, in which the world changes and only the nightly commands run.
check-recovery: $(VENV)/.dev
	$(SUITE) -m simulation tests/outcomes/test_thirty_days.py $(ARGS)

stress: $(VENV)/.dev
	$(SUITE) -m stress tests/stress $(ARGS)

fuzz: $(VENV)/.dev
	$(INSTALL) '.[fuzz]'
	$(SUITE) -m fuzz tests/fuzz $(ARGS)

$(KUBERNETES)/.ready: | $(BIN)/python
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd=3.4 openssl
	touch $@
