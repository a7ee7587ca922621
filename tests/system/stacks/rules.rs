//! Applying the rules.

use unspool_capture::StackEnd;
use unspool_tests::{Scratch, cases, is_full_run, repository};

use super::{
    COPY, M32, MAIN, Profile, SMALL_COPY, Stack, build, record, record_enough, record_with,
};

const FRAME_POINTERS: &str = "-fno-omit-frame-pointer";

/// Records a case of `rules.c` as a 64-bit and, in a full run, as a 32-bit program.
fn both_sizes(case: &str, compiler_flags: &[&str], flags: &[&str], check: impl Fn(&Profile)) {
    let scratch = Scratch::new();
    let hot = match case {
        "realign_often" => "realigned",
        "vfork_often" => case,
        _ => "spin",
    };
    for size in cases([&[][..]], [&M32[..]]) {
        let program = build(
            &scratch,
            "rules.c",
            "rules",
            &[size, compiler_flags].concat(),
        );
        check(&record_enough(hot, &scratch, flags, &program, &[case]));
    }
}

/// Every sample under `function` must be whole, and reach it by `chain`.
#[track_caller]
fn assert_all_under(profile: &Profile, chain: &str) {
    let chain = format!("{MAIN};{chain}");
    let depth = chain.split(';').count();
    let starts_so = |stack: &Stack| {
        Stack {
            frames: stack.frames.iter().take(depth).cloned().collect(),
            ..*stack
        }
        .is(&chain)
    };
    profile.assert_share(
        &chain,
        |stack| stack.has(chain.rsplit(';').next().unwrap()),
        starts_so,
    );
    // With `-a` the broker's own 32-bit program is sampled too, and that has no unwind tables.
    let is_probe = |frame: &String| frame.starts_with("memfd:unspool-vdso32+");
    let is_ours = |stack: &Stack| {
        !matches!(stack.end, StackEnd::NoUserStack | StackEnd::OtherNamespace)
            && !stack.frames.iter().any(is_probe)
    };
    profile.assert_share("a whole stack", is_ours, |stack| {
        stack.end == StackEnd::Whole
    });
}

#[test]
fn a_realigned_stack_in_its_body_and_its_prologue() {
    both_sizes("realign", &[], &[], |profile| {
        profile.assert_whole("run;realign;realigned;spin")
    });
    both_sizes("realign_often", &[], &[], |profile| {
        profile.assert_whole("run;realign_often;realigned")
    });
}

#[test]
fn signal_frames_with_no_step_back() {
    for case in ["signal", "siginfo"] {
        both_sizes(case, &[], &[], |profile| {
            profile.assert_whole("interrupted;stuck;*;handler;run;spin")
        });
    }
}

/// musl's trampoline has no CFI.
#[test]
#[ignore = "needs musl; run tests/run"]
fn a_signal_frame_is_known_by_its_code() {
    let scratch = Scratch::new();
    let program = scratch.compile_with("musl-gcc", "stacks/rules.c", "rules", &["-static"]);
    let chain = [
        "main",
        "interrupted",
        "stuck",
        "__restore_rt",
        "handler",
        "run",
        "spin",
    ]
    .map(String::from);
    let is_true = |stack: &Stack| {
        stack.frames.len() > 7
            && stack.frames[stack.frames.len() - 7..][..3] == chain[..3]
            && stack.frames.ends_with(&chain[4..])
    };
    record(&scratch, program, &["signal"]).assert_share(
        "the interrupted chain",
        |stack| stack.is_in("spin"),
        is_true,
    );
}

#[test]
fn an_alternate_stack_leads_to_the_interrupted_one_unless_it_is_copied() {
    if is_full_run() {
        both_sizes("altstack", &[], &[], |profile| {
            profile.assert_whole("interrupted;stuck;*;handler;run;spin")
        });
    }
    both_sizes("altstack", &[], &[COPY], |profile| {
        profile.assert_ends(StackEnd::OtherStack, "stuck;*;handler;run;spin")
    });
}

#[test]
fn a_call_as_the_last_instruction() {
    both_sizes("doomed", &[], &[], |profile| {
        profile.assert_whole("doomed;last_words;run;spin")
    });
}

#[test]
fn plt_stubs_and_the_lazy_resolver() {
    let scratch = Scratch::new();
    let library = build(&scratch, "plugin.c", "libplugin.so", &["-shared", "-fPIC"]);
    let of_binutils: [&[&str]; 2] = [&[], &["-fcf-protection", "-Wl,-z,ibtplt"]];
    let of_others: [&[&str]; 3] = [
        &["-fuse-ld=lld"],
        &["-fuse-ld=mold"],
        &["-fuse-ld=lld", FRAME_POINTERS],
    ];
    for flags in cases(of_binutils, of_others) {
        let program = build(
            &scratch,
            "plt.c",
            "plt",
            &[flags, &["-Wl,-z,lazy", library.to_str().unwrap()]].concat(),
        );
        let program = program.to_str().unwrap();
        assert_all_under(&record(&scratch, program, &[]), "run;call_often");
        let lazy = record(&scratch, "env", &["LD_BIND_NOT=1", program]);
        assert_all_under(&lazy, "run;call_often");
        let resolving = |stack: &Stack| {
            stack.has("call_often")
                && stack.frames.len() > 6
                && !stack.frames[6].contains("plugin_empty")
        };
        assert!(lazy.count(resolving) > 30, "{}", lazy.text);
    }
}

#[test]
fn a_return_address_in_a_register() {
    let check = |profile: &Profile| assert_all_under(profile, "run;vfork_often");
    match is_full_run() {
        // A task's own sampling clock passes to its child and dies with it, so the CPUs' are used.
        true => unspool_tests::isolated(|| both_sizes("vfork_often", &[], &["-a"], check)),
        false => both_sizes("vfork_often", &[], &[], check),
    }
}

#[test]
fn assembly_with_no_cfi() {
    let scratch = Scratch::new();
    for flags in [&[][..], &[FRAME_POINTERS]] {
        let program = build(&scratch, "no_cfi.c", "no_cfi", flags);
        let case = |name| record(&scratch, &program, &[name]);
        case("to_leaf").assert_whole("run;to_leaf;bare_leaf");
        case("to_frame").assert_whole("run;to_frame;rbp_frame");
        case("to_caller").assert_whole("run;to_caller;calls_back;spin");
        case("to_generated").assert_whole("run;to_generated;*;spin");
        for (name, function) in [
            ("to_junk", "junk_rbp"),
            ("to_saver", "saves_rbx"),
            ("to_forger", "forged_rbp"),
            ("to_realigner", "realigns"),
        ] {
            case(name).assert_whole(&format!("run;{name};{function}"));
        }
        case("to_unframed").assert_whole("run;to_unframed;calls_unframed;spin");
        case("to_hider").assert_ends(StackEnd::NoUnwindInfo, "hides_rsp");
    }
}

#[test]
#[ignore = "needs node; run tests/run"]
fn javascript_between_native_frames() {
    let scratch = Scratch::new();
    let script = repository("tests/fixtures/stacks/hot.js");
    let flags = [
        "--perf-basic-prof",
        "--no-turbo-inlining",
        "--interpreted-frames-native-stack",
        script.to_str().unwrap(),
    ];
    let profile = record(&scratch, "node", &flags);
    let is = |frame: &String, name: &str| frame == name;
    let is_true = |stack: &Stack| {
        let [.., outer, inner, _] = &stack.frames[..] else {
            return false;
        };
        stack.end == StackEnd::Whole
            && stack.has("node::Start")
            && is(outer, "outer")
            && is(inner, "inner")
    };
    profile.assert_share(
        "outer;inner;spin",
        |stack| stack.frames.last().is_some_and(|frame| is(frame, "spin")),
        is_true,
    );
}

#[test]
fn more_than_256_frames() {
    both_sizes("deep", &[], &[], |profile| {
        profile.assert_whole(&format!("run;deep;{}spin", "recurse;".repeat(300)))
    });
}

#[test]
fn a_stack_deeper_than_the_copy() {
    let whole = format!("run;many_wide;{}spin", "wide;".repeat(20));
    both_sizes("many_wide", &[], &[COPY], |profile| {
        profile.assert_whole(&whole)
    });
    // The eighth frame of 2 KiB starts within 16 KiB, and its return address is beyond.
    let small = [SMALL_COPY];
    both_sizes("many_wide", &[], &small, |profile| {
        profile.assert_ends(StackEnd::CopyRanOut, &format!("{}spin", "wide;".repeat(8)))
    });
    both_sizes("one_huge", &[], &[COPY], |profile| {
        profile.assert_ends(StackEnd::CopyRanOut, "huge;spin")
    });
}

/// The chain is followed until a function that keeps no frame pointer: glibc's, or a 32-bit
/// `main`, which realigns its stack.
#[test]
fn frame_pointers_carry_a_stack_past_the_copy() {
    let wide = format!("main;run;many_wide;{}spin", "wide;".repeat(20));
    for (case, chain) in [
        ("many_wide", wide.as_str()),
        ("one_huge", "main;run;one_huge;huge;spin"),
    ] {
        both_sizes(case, &[FRAME_POINTERS], &[SMALL_COPY], |profile| {
            let is_true = |stack: &Stack| stack.is(chain) || stack.is(&format!("*;{chain}"));
            profile.assert_share(
                chain,
                |stack| stack.is_in("spin"),
                |stack| stack.end == StackEnd::CopyRanOut && is_true(stack),
            );
        });
    }
}

/// `makecontext` fakes a return to the first byte of its trampoline.
#[test]
fn a_coroutine_is_whole_at_its_own_entry() {
    for flags in cases([&[COPY][..]], [&[][..]]) {
        both_sizes("coroutine", &[], flags, |profile| {
            profile.assert_ends(StackEnd::Whole, "*;coroutine;run;spin")
        });
    }
}

/// Each function may only ever be seen with the caller that the source gives it.
#[test]
fn a_jump_to_another_frame_or_stack_invents_no_caller() {
    let scratch = Scratch::new();
    build(&scratch, "jumps.c", "jumps", &[]);
    let callers: [(&str, &[&str]); 4] = [
        ("swapcontext", &["resumer", "yielder"]),
        ("__longjmp", &["longjmp"]),
        ("misleader", &["yielder"]),
        ("yielder", &["coroutine"]),
    ];
    for (case, hot) in [("jump", "jumper"), ("swap", "swapcontext")] {
        let line = format!("BURN_MS=1000 exec ./jumps {case}");
        let profile = super::record_shell(&scratch, &line);
        let is_false = |stack: &Stack| {
            let is_wrong = |pair: &[String]| {
                let known = callers.iter().find(|it| it.0 == pair[1]);
                known.is_some_and(|it| !it.1.contains(&pair[0].as_str()))
            };
            stack.frames.windows(2).any(is_wrong) || (stack.end == StackEnd::Whole && stack.is(hot))
        };
        assert!(
            profile.count(|stack| stack.has(hot)) > 300,
            "{}",
            profile.text
        );
        assert_eq!(profile.count(is_false), 0, "{}", profile.text);
        // Without glibc's debug file the end of `longjmp` has no name, but it still has its reason.
        let is_leaving = |stack: &Stack| stack.end == StackEnd::OtherStack;
        assert!(
            case == "swap" || profile.count(is_leaving) > 0,
            "{}",
            profile.text
        );
    }
}

#[test]
fn a_rust_panic_invents_no_caller() {
    let scratch = Scratch::new();
    unspool_tests::run(
        std::process::Command::new("rustc")
            .args(["-O", "-o"])
            .arg(scratch.join("panics"))
            .arg(repository("tests/fixtures/stacks/panics.rs")),
    );
    let profile = record(&scratch, scratch.join("panics"), &[]);
    let chain = ["main", "catcher", "middle", "thrower"].map(|it| format!("panics::{it}"));
    let is_true = |stack: &Stack| {
        let own = stack.frames.iter().filter(|it| chain.contains(it));
        chain.starts_with(&Vec::from_iter(own.cloned()))
    };
    assert!(
        profile.count(|it| it.has(&chain[3])) > 100,
        "{}",
        profile.text
    );
    assert_eq!(profile.count(|it| !is_true(it)), 0, "{}", profile.text);
}

/// The kernel's copy starts at the stack pointer, and so lacks it.
#[test]
fn cfi_that_reads_the_red_zone() {
    let scratch = Scratch::new();
    let program = build(&scratch, "red_zone.c", "red_zone", &[]);
    if is_full_run() {
        record(&scratch, &program, &[]).assert_whole("run;to_hider;hider");
    }
    record_with(&scratch, &[COPY], &program, &[]).assert_ends(StackEnd::StackNotReadable, "hider");
}

#[test]
#[ignore = "needs GMP; run tests/run"]
fn a_real_library_of_assembly_with_no_cfi() {
    let scratch = Scratch::new();
    build(&scratch, "bignum.c", "bignum", &["-lgmp"]);
    let profile = super::record_shell(&scratch, "BURN_MS=500 exec ./bignum");
    let in_gmp = |stack: &Stack| stack.frames.iter().any(|it| it.contains("gmp"));
    let is_true = |stack: &Stack| {
        stack.end == StackEnd::Whole
            && stack
                .frames
                .join(";")
                .contains(";main;run;power;__gmpz_powm")
    };
    let (all, whole) = (profile.count(in_gmp), profile.count(is_true));
    assert!(all > 300 && whole * 100 >= all * 95, "{}", profile.text);
}

/// To enter a handler, libgcc writes its registers and its address over the frames in between.
#[test]
fn an_exception_on_its_way_invents_no_caller() {
    let scratch = Scratch::new();
    for flags in [&[][..], &[FRAME_POINTERS]] {
        scratch.compile_with("g++", "stacks/throw.cc", "throw", flags);
        let profile = super::record_shell(&scratch, "BURN_MS=1500 exec ./throw");
        let chain = ["main", "run", "catcher", "middle", "thrower"];
        let is_true = |stack: &Stack| {
            let names = stack
                .frames
                .iter()
                .filter_map(|it| it.split(['.', ' ']).next());
            let own: Vec<_> = names.filter(|it| chain.contains(it)).collect();
            chain.starts_with(&own) && (stack.end == StackEnd::Whole || own.is_empty())
        };
        assert_eq!(
            profile.count(|stack| !is_true(stack)),
            0,
            "{}",
            profile.text
        );
        let whole = profile.count(|stack| stack.end == StackEnd::Whole);
        assert!(whole * 10 > profile.count(|_| true) * 9, "{}", profile.text);
    }
}
