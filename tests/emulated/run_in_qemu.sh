#!/usr/bin/env bash
# Runs programs built with aarch64.cmake on an emulated Cortex-A53, where any instruction beyond
# Armv8.0 faults. Each must succeed and print "neon", to show that it reached that tier.
#
# Usage: run_in_qemu.sh WORK_FOLDER PROGRAM...
# Needs Debian's qemu-user.
set -euo pipefail

fail() {
    echo "$1" >&2
    exit 1
}

traces=$1/traces
rm -rf "$traces"
mkdir -p "$traces"
for program in "${@:2}"; do
    name=${program##*/}
    env -u WEIGHTBOX_ISA qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu \
        -d in_asm -D "$traces/$name" "$program" | sed "s/^/$name: /" | tee "$1/results"
    grep -q neon "$1/results" || fail "$name did not reach the neon tier"
done

# Portable code would give the same answers, so look for ours in the code that qemu executed.
for wanted in wb_neon_k_decoders crc32cx crc32x sha256h; do
    grep -rqw "$wanted" "$traces" || fail "$wanted never ran"
done
