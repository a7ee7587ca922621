# Installing Unspool as a system service; see docs/installation.md. To develop it, use cargo.

export BUILD_DIR ?= $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: all deb install uninstall

all:
	cargo build --release --locked --config packaging/lto.toml -p unspool -p unspool-engine -p unspoold
	packaging/licences.py --notices >"$$BUILD_DIR/third-party-notices"

deb: all
	packaging/build-deb "$$BUILD_DIR"

install uninstall:
	packaging/install $@
