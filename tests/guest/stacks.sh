# The programs that stacks.check records in a guest.
# shellcheck shell=bash

# guest_stacks ARCH ROOT UNSPOOL COMPILER...: fills the folder ROOT. ARCH is amd64 or arm64.
guest_stacks() {
    local arch=$1 root=$2 unspool=$3 cc=("${@:4}")
    build() {
        "${cc[@]}" -w -O2 -fomit-frame-pointer -fno-optimize-sibling-calls -Dnoipa=noinline \
            "tests/fixtures/stacks/$1" -o "$root/$2" "${@:3}"
    }
    guest_unpack "$arch" "$root" libc6 libgcc-s1 libpython3-stdlib python3-minimal xz-utils
    llvm-strip -o "$root/usr/bin/unspool" "$unspool"
    build plain.c plain
    build rules.c rules
    build rules.c framed -fno-omit-frame-pointer
    build deep.c deep -pthread
    build ../waits.c waits -pthread
    build ../heap/steps.c steps
    build plugin.c usr/lib/libplugin.so -shared -fPIC
    build plt.c plt -L"$root/usr/lib" -lplugin
    export GOARCH=$arch GOCACHE=/var/cache/unspool-tests/go
    go build -ldflags='-s -w' -o "$root/go" tests/fixtures/stacks/chain.go
    CC="${cc[*]} -Wno-unused-command-line-argument" CGO_ENABLED=1 CGO_CFLAGS='-O2 -fomit-frame-pointer -fno-optimize-sibling-calls' \
        env -C tests/fixtures/stacks/switches go build -buildvcs=false -o "$root/switches"
    cp tests/fixtures/languages/chain.py tests/guest/expect.sh "$root"
    install tests/guest/stacks.check "$root/check"
}
