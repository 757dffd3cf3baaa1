# `sam build` runs this in a copy of this folder, so paths start from where `sam` was called.
METERPOST_CONFIG ?= infra/meterpost.yaml

build-Configuration:
	cd "$(PWD)" && meterpost --config "$(METERPOST_CONFIG)" layer "$(ARTIFACTS_DIR)"
# Each release gets a new layer, so that the deploy asks the new functions about the configuration.
	cksum < "$(PWD)/Cargo.lock" > "$(ARTIFACTS_DIR)/release"
