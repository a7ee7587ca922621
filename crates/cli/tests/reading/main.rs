//! `report`, `export` and `dump` on made-up captures whose right answers are known.

mod compressed;
mod deep;
mod folded;
mod made;
mod outputs;
mod views;
mod weights;

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use unspool_capture::bundle::{self, Symbol};
use unspool_capture::*;

use made::*;

#[test]
fn folded_stacks_and_their_filters() {
    let saved = Made::usual().save();
    let [worker, kernel, hash, recursion] = [
        "app;hash 1\n",
        "app;main;sys_read 2\n",
        "app;main;parse;hash 4\n",
        "app;main;parse;parse;parse 3\n",
    ];
    assert_eq!(
        saved.text("export --format folded"),
        [worker, hash, recursion, kernel].concat()
    );
    assert_eq!(saved.text("export --from 2s --to 3s"), recursion);
    assert_eq!(
        saved.text("export --from 0 --to 1500ms --process app"),
        hash
    );
    assert_eq!(
        saved.text("export --from 3s --thread 10 --no-kernel"),
        "app;main 2\n"
    );
    assert_eq!(saved.text("export --thread worker --pid 10"), worker);
    assert_eq!(
        saved.text("export -t 11 --label-cut-off"),
        "app;[cut off: stack deeper than the copy];hash 1\n"
    );
    assert!(
        saved
            .error("export --process other")
            .contains("none of the 10 samples")
    );
}

#[test]
fn a_recursive_function_counts_once_a_sample() {
    let saved = Made::usual().save();
    let functions = json!([
        ["hash", 5, 5],
        ["parse", 3, 7],
        ["sys_read", 2, 2],
        ["main", 0, 9]
    ]);
    assert_eq!(saved.rows("report --json", "functions"), functions);
    assert_eq!(
        saved.rows("report --json --sort total -n 1", "functions"),
        json!([["main", 0, 9]])
    );
    assert_eq!(
        saved.rows("report --json -f parse", "callers"),
        json!([["main", 0, 7], ["parse", 3, 3]])
    );
    assert_eq!(
        saved.rows("report --json -f pars", "callees"),
        json!([["hash", 4, 4], ["parse", 3, 3]])
    );
}

#[test]
fn trees_gather_cut_off_stacks_and_loss_is_stated() {
    let mut made = Made::usual();
    made.0.loss(at(5, -1), Loss::InKernel(10)).unwrap();
    let saved = made.save();
    let top_down = "\
10 samples in 4.0 s, 90.0% whole stacks
  10.0% cut off: stack deeper than the copy
10 samples (50.0%) were lost while recording

   self   total  function, then its callees
      -    100%  app
      -   90.0%    ├ main  (app)
      -   70.0%    │ ├ parse  (app)
  40.0%   40.0%    │ │ ├ hash  (app)
      -   30.0%    │ │ └ parse  (app)
  30.0%   30.0%    │ │   parse  (app)
  20.0%   20.0%    │ └ sys_read  ([kernel])
      -   10.0%    └ [cut off: stack deeper than the copy]
  10.0%   10.0%      hash  (app)
";
    assert_eq!(saved.text("report --top-down"), top_down);
    let bottom_up = json!([
        ["hash", 5, 5],
        ["parse", 0, 4],
        ["main", 0, 4],
        ["app", 0, 4]
    ]);
    assert_eq!(
        saved.rows("report --bottom-up --min-percent 40 --json", "bottom_up"),
        bottom_up
    );
    assert!(
        String::from_utf8(saved.output("export").stderr)
            .unwrap()
            .contains("were lost")
    );
}

#[test]
fn names_follow_an_exec_a_fork_and_a_reused_pid() {
    let mut made = Made::new();
    // Frames need not be in the order of time.
    made.exec(at(4, 10), "/gone/next", &["other"]);
    made.0.fork(at(2, 10), 20).unwrap();
    made.0.fork(at(6, 10), 20).unwrap();
    made.whole(at(1, 10), 1, &[MAIN]);
    made.whole(at(5, 10), 2, &[MAIN]);
    made.whole(at(5, 20), 4, &[MAIN]);
    made.whole(at(7, 20), 8, &[MAIN]);
    assert_eq!(made.save().text("export"), "app;main 5\nnext;other 10\n");
}

#[test]
fn a_name_that_was_not_known_hides_no_other() {
    let mut made = Made::new();
    made.0.process(at(2, 10), b"").unwrap();
    made.whole(at(3, 10), 1, &[MAIN]);
    assert_eq!(made.save().text("export"), "app;main 1\n");
}

#[test]
fn return_addresses_are_looked_up_at_the_call_and_nameless_code_by_its_start() {
    let mut made = Made::new();
    made.whole(at(1, 10), 1, &[0x1100, 0x1100]);
    made.whole(at(1, 10), 1, &[0x1310]);
    made.whole(at(1, 10), 1, &[0x1320]);
    made.whole(at(1, 10), 1, &[0x1888, 0x9999]);
    made.whole(at(1, 77), 1, &[MAIN]);
    let folded =
        "[pid 77];[unknown] 1\napp;[unknown];app+0x888 1\napp;app+0x300 2\napp;main;parse 1\n";
    assert_eq!(made.save().text("export"), folded);
}

#[test]
fn jit_maps_and_sysprofs_symbols_give_names() {
    let mut made = Made::new();
    let made_up = JitNames::FIRST_ADDRESS + 1;
    made.0.jit_map(at(0, 10), &[(made_up, b"script")]).unwrap();
    made.0
        .file(at(0, -1), "/tmp/perf-10.map", b"5000 10 JS:*hot a.js:1\n")
        .unwrap();
    let symbol = |begin, name| Symbol {
        pid: 10,
        begin,
        end: begin + 0x100,
        name,
        tag: b"",
    };
    let (mut encoder, mut symbols) = (bundle::SymbolEncoder::new(2), Vec::new());
    encoder.push(symbol(0x1000, b"outranked"), &mut symbols);
    encoder.push(symbol(0x1800, b"by_address"), &mut symbols);
    encoder.finish(&mut symbols);
    made.0
        .file(at(0, -1), bundle::SYMBOLS_PATH, &symbols)
        .unwrap();
    made.whole(at(1, 10), 1, &[0x5008, made_up, 0x1810, MAIN]);
    assert_eq!(
        made.save().text("export"),
        "app;main;by_address;script;hot 1\n"
    );
}

#[test]
fn a_hostile_name_stays_text() {
    let mut made = Made::new();
    made.exec(
        at(0, 20),
        "/gone/\u{1b}[2J",
        &["<script>;\"x\"\u{1b}[0m\u{9b}\n"],
    );
    made.whole(at(1, 20), 1, &[MAIN]);
    let saved = made.save();
    assert_eq!(
        saved.text("export"),
        "\\u{1b}[2J;<script>:\"x\"\\u{1b}[0m\\u{9b}\\n 1\n"
    );
    for arguments in [
        "report",
        "report --top-down",
        "report --threads",
        "report --json",
        "dump",
        "export -f svg",
    ] {
        let text = saved.text(arguments);
        assert!(!text.contains(['\u{1b}', '\u{9b}']), "{arguments}: {text}");
    }
}

#[test]
fn dump_prints_each_frame_and_tells_of_a_cut() {
    let mut made = Made::new();
    made.whole(at(1, 10), 2, &[USER_MARKER, MAIN]);
    made.0.get_mut().pop();
    let output = made.save().output("dump");
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let lines: Vec<_> = lines.map(Result::unwrap).collect();
    let types: Vec<_> = lines.iter().map(|line| &line["type"]).collect();
    assert_eq!(
        types,
        [
            "header",
            "process",
            "map",
            "file_chunk",
            "file_chunk",
            "sample"
        ]
    );
    assert_eq!(
        lines[5]["addresses"],
        json!(["0xfffffffffffffe00", "0x1010"])
    );
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("cut off")
    );
}

#[test]
fn pipes_work_at_both_ends() {
    let saved = Made::usual().save();
    let capture = fs::File::open(saved.0.path().join("unspool.syscap")).unwrap();
    let piped = saved.command("export -").stdin(capture).output().unwrap();
    assert_eq!(piped.stdout, saved.text("export").as_bytes());
    for arguments in [
        "report",
        "dump",
        "export",
        "export -f firefox",
        "export -f pprof",
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = saved
            .command(arguments)
            .stdout(Stdio::from(closed))
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{arguments}: {output:?}"
        );
    }
}

#[test]
fn the_deepest_stack_and_no_stack_fit_every_output() {
    let mut deep = Made::new();
    deep.whole(at(1, 10), 1, &[PARSE; MAX_ADDRESSES]);
    deep.whole(at(1, 10), 1, &[]);
    for saved in [deep.save(), Made::new().save()] {
        for arguments in [
            "report --top-down",
            "report --bottom-up",
            "export -f svg",
            "export -f firefox",
            "export -f pprof",
        ] {
            let output = saved.output(arguments);
            assert!(
                output.status.success() && !output.stdout.is_empty(),
                "{arguments}: {output:?}"
            );
        }
    }
}

#[test]
fn overlay_frames_lead_to_the_file_and_a_fifo_is_not_opened() {
    let layers = TempDir::new().unwrap();
    let (upper, lower) = (layers.path().join("upper"), layers.path().join("lower"));
    let mut made = Made::new();
    for (layer, folder) in (0..).zip([&upper, &lower]) {
        fs::create_dir(folder).unwrap();
        let source = folder.as_os_str().as_encoded_bytes();
        let lengths = [source.len() as u16, 4].map(u16::to_ne_bytes);
        let parts = [
            &[layer, 0, 0, 0],
            lengths.as_flattened(),
            source,
            b"\0/app\0",
        ];
        made.0.frame(at(0, 10), 15, &parts).unwrap();
    }
    nix::unistd::mkfifo(&upper.join("test"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    std::os::unix::fs::symlink(std::env::current_exe().unwrap(), lower.join("test")).unwrap();

    // This program's own code, where this process has it.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let code = maps.lines().find(|line| line.contains(" r-xp ")).unwrap();
    let field = |at| u64::from_str_radix(code.split(['-', ' ']).nth(at).unwrap(), 16).unwrap();
    let map = Map {
        start: field(0),
        end: field(1),
        offset: field(4),
        path: b"/app/test",
        ..Map::default()
    };
    made.0.map(at(0, 10), &map).unwrap();
    made.whole(at(1, 10), 1, &[at as *const () as u64]);
    assert_eq!(
        made.save().text("export --no-inlines"),
        "app;reading::made::at 1\n"
    );
}

#[test]
fn a_recording_without_totals_was_cut_short_unless_sysprof_saved_it() {
    for (id, is_cut_short) in [("other", true), (SYSPROF_VERSION, false)] {
        let mut made = Made::new();
        made.whole(at(1, 10), 1, &[MAIN]);
        made.0
            .metadata(at(0, -1), metadata_id::RECORDING, "")
            .unwrap();
        made.0.metadata(at(0, -1), id, "48.0").unwrap();
        assert_eq!(
            made.save().text("report").contains("cut short"),
            is_cut_short
        );
    }
}

#[test]
fn junk_in_a_sample_of_sysprofs_is_no_reason() {
    let mut made = Made::new();
    made.0
        .measured_sample(
            at(1, 10),
            10,
            StackEnd::CopyRanOut,
            &[HASH],
            Measure::default(),
        )
        .unwrap();
    let saved = made.save();
    assert!(!saved.text("report --top-down").contains("cut off"));
    assert!(saved.text("dump").contains(r#""end":"not_stated""#));
    assert!(
        Made::usual()
            .save()
            .text("dump")
            .contains(r#""end":"copy_ran_out""#)
    );
}

#[test]
fn leaving_out_the_kernel_keeps_a_user_stack_that_has_no_frame() {
    let mut made = Made::usual();
    made.0
        .measured_sample(
            at(4, 10),
            10,
            StackEnd::MappingsLost,
            &[USER_MARKER],
            Measure::default(),
        )
        .unwrap();
    made.0
        .measured_sample(
            at(4, 10),
            10,
            StackEnd::NoUserStack,
            &[KERNEL_MARKER, SYS_READ],
            Measure::default(),
        )
        .unwrap();
    let saved = made.save();
    assert!(
        saved
            .text("report --no-kernel")
            .starts_with("11 of 12 samples")
    );
    assert!(
        saved
            .text("export --no-kernel --label-cut-off")
            .contains("app;[cut off: mappings lost] 1\n")
    );
}
