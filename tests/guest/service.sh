# A guest with Unspool's programs, a system bus and polkit.
# shellcheck shell=bash

# guest_service ROOT CHECK: fills the folder ROOT for x86-64. The script CHECK may source /service.
# The programs are built, unless UNSPOOL_BINARIES names a folder that has them.
guest_service() {
    local root=$1 binaries=${UNSPOOL_BINARIES:-${CARGO_TARGET_DIR:-target}/release} name id=0
    hash cpio qemu-system-x86_64 2>/dev/null ||
        apt-get install -qq --no-install-recommends cpio qemu-system-x86
    [ -n "${UNSPOOL_BINARIES:-}" ] || cargo build --locked --release --workspace --bins
    guest_unpack amd64 "$root" dbus polkitd libgcc-s1 util-linux
    install -sD -t "$root/usr/local/bin" "$binaries"/{unspool,unspoold,unspool-unwinder}
    gcc -O2 -fomit-frame-pointer -fno-optimize-sibling-calls tests/fixtures/each_cpu.c \
        -o "$root/usr/local/bin/each_cpu"
    install -D -m 644 -t "$root/usr/share/dbus-1/system.d" dbus/org.unspool.conf
    install -D -m 644 -t "$root/usr/share/polkit-1/actions" polkit/*.policy
    install -D -m 644 -t "$root/usr/share/polkit-1/rules.d" tests/fixtures/00-users.rules
    for name in root messagebus polkitd unspool allowed own-only denied; do
        echo "$name:x:$id:$id::/:/bin/sh" >>"$root/etc/passwd"
        echo "$name:x:$id:" >>"$root/etc/group"
        id=$((id + 500))
    done
    install tests/guest/service "$root/service"
    install "$2" "$root/check"
}
