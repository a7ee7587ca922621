//! A trace of a very deep recursion.

use std::collections::BTreeMap;

use unspool_capture::{Remarks, Stamp, metadata_id};

use crate::made::*;

/// `main` calls `parse`, which calls `hash` and then itself, `depth` times. Each step takes 1 µs.
fn recursion(depth: usize) -> Saved {
    let mut made = Made::new();
    let text = "revision=2\ntrace=true\n";
    made.0
        .metadata(at(0, -1), metadata_id::RECORDING, text)
        .unwrap();
    let descent = [(true, PARSE), (true, HASH), (false, HASH)].repeat(depth);
    let steps = [
        &[(true, MAIN)],
        &descent[..],
        &[(false, PARSE)].repeat(depth),
        &[(false, MAIN)],
    ];
    for (step, (entering, function)) in (0..).zip(steps.concat()) {
        let stamp = Stamp {
            time: step * 1000,
            ..at(0, 10)
        };
        made.0
            .call(stamp, 10, entering, function, Remarks::default())
            .unwrap();
    }
    made.save()
}

#[test]
fn formats_that_spell_out_stacks_do_not_grow_with_the_square_of_the_depth() {
    let (shallow, deep) = (recursion(2000), recursion(50_000));
    assert!(shallow.text("export").contains(&";parse".repeat(2000)));

    let folded = deep.output("export");
    assert!(String::from_utf8_lossy(&folded.stderr).contains("past 1000 frames"));
    let mut own = BTreeMap::<_, u64>::new();
    for line in str::from_utf8(&folded.stdout).unwrap().lines() {
        let (stack, nanoseconds) = line.rsplit_once(' ').unwrap();
        assert!(
            stack.starts_with("app;main") && !stack.contains("hash;"),
            "{stack}"
        );
        *own.entry(stack.rsplit(';').next().unwrap()).or_default() +=
            nanoseconds.parse::<u64>().unwrap();
    }
    assert_eq!(
        Vec::from_iter(own),
        [("hash", 50_000_000), ("main", 2000), ("parse", 149_999_000)]
    );
    assert!(folded.stdout.len() < shallow.text("export").len());

    let unpacked = |saved: &Saved| {
        let packed = saved.output("export -f pprof").stdout;
        u32::from_le_bytes(*packed.last_chunk().unwrap())
    };
    assert!(unpacked(&deep) < unpacked(&shallow));
}
