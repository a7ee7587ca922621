# What the checks that run in a guest share. They set rate, stacks and frames, and read failed.
# shellcheck shell=sh disable=SC2034,SC2154
failed=0
any='[^;]+'

total() { awk '{ sum += $NF } END { print sum + 0 }'; }

# expect HOT CHAIN ARGUMENT...: 99% of the stacks that match HOT match CHAIN from their root.
expect() {
    hot=$1 chain=$2
    shift 2
    unspool record -q -F "$rate" --stacks "$stacks" -o /tmp/out.syscap "$@" >/dev/null || failed=1
    unspool export --no-kernel --no-inlines --label-cut-off --frames "$frames" /tmp/out.syscap >/tmp/folded
    all=$(grep -E "$hot" /tmp/folded | total)
    good=$(grep -E "$hot" /tmp/folded | grep -E "^$any;$chain" | total)
    echo "$good of $all: $*"
    if [ "$all" -lt 30 ] || [ $((good * 100)) -lt $((all * 99)) ]; then
        cut -c1-300 /tmp/folded
        failed=1
    fi
}
