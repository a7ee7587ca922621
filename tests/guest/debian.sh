# Debian's packages for any architecture, fetched without touching the machine's own apt state.
# shellcheck shell=bash

guest_cache=/var/cache/unspool-tests/guest
guest_suite=trixie

# guest_apt ARCH PROGRAM ARGUMENT...: runs apt-get or apt-cache on a system with nothing installed.
guest_apt() {
    local arch=$1 program=$2 state=$guest_cache/$guest_suite/$1 debian13=/var/cache/unspool-tests/debian13
    shift 2
    local options=(
        -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o APT::Sandbox::User=root
        -o "Dir::State=$state" -o Dir::State::status=/dev/null -o "Dir::Cache=$state"
        -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::Etc::Trusted=$debian13/usr/share/keyrings/debian-archive-keyring.gpg"
    )
    if [ ! -d "$debian13" ]; then
        echo "no $debian13: run tests/setup" >&2
        return 1
    fi
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    sed "s/trixie/$guest_suite/" "$debian13/etc/apt/sources.list" >"$state/sources.list"
    [ -n "$(find "$state/lists" -name '*Packages*' -mtime -1)" ] ||
        apt-get -qq "${options[@]}" update >&2
    "$program" "${options[@]}" "$@"
}

# guest_deb ARCH PACKAGE: prints the path of one package's file.
guest_deb() {
    local folder=$guest_cache/$guest_suite/$1/debs
    mkdir -p "$folder"
    compgen -G "$folder/$2_*.deb" >/dev/null ||
        (cd "$folder" && guest_apt "$1" apt-get -qq download "$2" >&2) || return
    compgen -G "$folder/$2_*.deb" | sort -V | tail -n 1
}

# guest_kernel ARCH: prints the path of Debian 13's kernel, or that of the suite in GUEST_KERNEL.
guest_kernel() {
    local guest_suite=${GUEST_KERNEL:-$guest_suite} package deb
    local kernel=$guest_cache/$guest_suite/$1/vmlinuz
    if [ ! -s "$kernel" ]; then
        package=$(guest_apt "$1" apt-cache depends "linux-image-$1" | sed -n 's/.*Depends: //p')
        deb=$(guest_deb "$1" "$package") || return
        dpkg-deb --fsys-tarfile "$deb" | tar -xO --wildcards './boot/vmlinuz-*' >"$kernel.partial" &&
            mv "$kernel.partial" "$kernel" && rm "$deb" || return
    fi
    echo "$kernel"
}

# guest_unpack ARCH FOLDER PACKAGE...: unpacks packages and all that they depend on. It runs none
# of their scripts.
guest_unpack() {
    local arch=$1 root=$2 plan package
    shift 2
    for package in bin sbin lib lib64; do
        mkdir -p "$root/usr/$package"
        ln -sfn "usr/$package" "$root/$package"
    done
    plan=$(guest_apt "$arch" apt-get --simulate --no-install-recommends install "$@")
    plan=$(awk '$1 == "Inst" { print $2 }' <<<"$plan")
    # One call for all, since apt is slow to start. It skips the files that it has.
    mkdir -p "$guest_cache/$guest_suite/$arch/debs"
    # shellcheck disable=SC2086
    (cd "$guest_cache/$guest_suite/$arch/debs" && guest_apt "$arch" apt-get -qq download $plan >&2)
    for package in $plan; do
        dpkg-deb --fsys-tarfile "$(guest_deb "$arch" "$package")" |
            tar -x -C "$root" --keep-directory-symlink --exclude=./usr/share/{doc,man,locale}
    done
}

# guest_boot ARCH FOLDER QEMU_ARGUMENT...: boots with FOLDER and BusyBox as the root, runs
# FOLDER/check, prints the console, and succeeds if that program did. ARCH is amd64 or arm64.
guest_boot() {
    local arch=$1 root=$2 qemu console kernel work verdict
    shift 2
    case $arch in
    amd64) qemu=(qemu-system-x86_64) console=ttyS0 ;;
    arm64) qemu=(qemu-system-aarch64 -M virt -cpu cortex-a72) console=ttyAMA0 ;;
    esac
    kernel=$(guest_kernel "$arch")
    guest_unpack "$arch" "$root" busybox-static
    install "$(dirname "${BASH_SOURCE[0]}")/init" "$root/init"
    chmod 755 "$root"
    work=$(mktemp -d)
    (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"
    timeout "${GUEST_SECONDS:-900}" "${qemu[@]}" -accel tcg,thread=single -m 2G \
        -nodefaults -display none -serial stdio -no-reboot -kernel "$kernel" \
        -initrd "$work/initramfs" -append "console=$console quiet panic=-1" "$@" </dev/null |
        tee "$work/console" || true
    verdict=$(grep -ac '^guest: check exited with 0' "$work/console" || true)
    rm -r "$work"
    [ "$verdict" = 1 ]
}
