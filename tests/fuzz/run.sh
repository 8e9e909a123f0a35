#!/bin/sh
# Usage: run.sh BUILD SECONDS TARGET...
# Fuzzes each target in turn from BUILD/corpus, and stops at the first finding, which libFuzzer
# saves in BUILD. With 0 seconds it shrinks each corpus instead, and packs them for ctest to replay.
set -eu
packed=$(realpath "$(dirname "$0")")/corpus.tar.xz
cd "$1"
seconds=$2
shift 2
[ -w /dev/shm ] && export TMPDIR=/dev/shm
# A small quarantine spares page faults, which otherwise take most of the time.
export ASAN_OPTIONS=quarantine_size_mb=16 UBSAN_OPTIONS=print_stacktrace=1

fuzz() {
    target=$1
    shift
    nice -n 19 "tests/fuzz/fuzz_$target" -max_len=8192 -rss_limit_mb=1024 -malloc_limit_mb=256 \
        -timeout=60 -artifact_prefix="$target-" "$@"
}

if [ "$seconds" != 0 ]; then
    for target; do
        fuzz "$target" -max_total_time="$seconds" -print_final_stats=1 "corpus/$target"
    done
    exit
fi

# Keeps the seeds, the inputs named for a past finding, and those that add an edge to theirs.
for target; do
    mv "corpus/$target" unshrunk
    mkdir "corpus/$target"
    find unshrunk -name '*-*' -exec mv {} "corpus/$target" \;
    fuzz "$target" -merge=1 -use_counters=0 "corpus/$target" unshrunk
    rm -r unshrunk
done
tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cJf "$packed" corpus
