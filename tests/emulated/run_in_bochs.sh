#!/usr/bin/env bash
# Runs compiled programs on an emulated Skylake server: the oldest processor
# with the AVX-512 tier. Bochs boots Debian's kernel, so detection, alignment faults and guard pages
# are real too. Each program must succeed and print "avx512", to show that it reached that tier.
#
# Usage: run_in_bochs.sh WORK_FOLDER PROGRAM...
# Needs Debian's bochs, bochs-term, bochsbios, vgabios, syslinux, mtools and cpio.
set -euo pipefail

fetch_kernel() {
    apt-get -o APT::Sandbox::User="$(id -un)" download \
        "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends:/ { print $2 }')"
    dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards '*/vmlinuz-*' >linux.part
    mv linux.part linux
    rm linux-image-*.deb
}

make_initrd() {
    mkdir -p root/bin root/dev root/tests
    cp /bin/sh /bin/mount /bin/stty root/bin
    cp "$@" root/tests
    ldd root/bin/* root/tests/* | grep -o '\s/[^ ]*' | sort -u | xargs cp --parents -t root
    cat >root/init <<'INIT'
#!/bin/sh
mount -n -t devtmpfs dev /dev
export WEIGHTBOX_ISA=avx512
export LD_BIND_NOW=1 # Bochs can fault on the xrstor in the lazy binder
for test in /tests/*; do
    "$test" >"$test.out" 2>&1
    echo "exit $?" >>"$test.out"
    while read -r line; do echo "${test##*/}: $line"; done <"$test.out"
done
stty sane # returns once the serial port has sent everything
INIT
    chmod +x root/init
    (cd root && find . | cpio --quiet -o -H newc) >initrd
}

# When init ends, the kernel reboots by a triple fault, which stops Bochs. The processor features
# cleared here are ones whose state Bochs sizes in a way that makes Linux turn AVX off.
make_disk() {
    echo "default linux initrd=initrd console=ttyS0,115200 loglevel=0 panic=-1 reboot=triple" \
        "clearcpuid=xsaves,xsavec,pku mitigations=off nokaslr cryptomgr.notests" >syslinux.cfg
    mformat -C -i disk -t 64 -h 16 -s 63 ::
    mcopy -i disk linux initrd syslinux.cfg ::
    syslinux disk
}

boot() {
    cat >bochsrc <<'CONFIG'
cpu: model=corei7_skylake_x, ips=50000000, reset_on_triple_fault=0
memory: guest=256, host=256
ata0-master: type=disk, path=disk, cylinders=64, heads=16, spt=63
boot: disk
com1: enabled=1, mode=file, dev=serial
display_library: term
sound: driver=dummy
panic: action=fatal
CONFIG
    # Debian's Bochs starts in its debugger, and its exit status says nothing about the guest.
    echo continue | TERM=dumb timeout 900 bochs -q -f bochsrc >bochs.log 2>&1 || true
}

mapfile -t programs < <(realpath "${@:2}")
mkdir -p "$1"
cd "$1"
rm -rf root disk disk.lock
: >serial
[ -f linux ] || fetch_kernel
make_initrd "${programs[@]}"
make_disk
boot
tr -d '\r' <serial | tee results
for program in "${programs[@]##*/}"; do
    if ! grep -qx "$program: exit 0" results || ! grep -q "^$program: .*avx512" results; then
        echo "$program did not pass on the avx512 tier; Bochs's log is $PWD/bochs.log" >&2
        exit 1
    fi
done
