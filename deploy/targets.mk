.PHONY: check-image

# Builds and runs the CPU image. For others: make check-image ARGS="cpu train gpu"
check-image:
	$(PYTHON) deploy/check_image.py $(ARGS)

.PHONY: check-kubernetes check-monitoring check-rollout

KUBERNETES := $(abspath $(VENV))/kubernetes

# Validates the manifests against a real API server on loopback.
check-kubernetes: $(KUBERNETES)/.ready
	PATH="$(KUBERNETES)/bin:$$PATH" $(PYTHON) -m deploy.check_kubernetes

# Tests the alert rules, then runs them and the dashboard's queries in a real Prometheus. Needs prometheus and promtool.
check-monitoring: $(VENV)/.dev
	$(BIN)/python -m deploy.check_monitoring

# Two replicas behind a proxy, through a rolling restart and a promotion. Needs haproxy.
check-rollout: $(VENV)/.dev
	PATH="$$PATH:/usr/sbin" $(BIN)/python -m deploy.check_rollout

$(KUBERNETES)/.ready: | $(BIN)/python
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd=3.4 openssl
	touch $@
