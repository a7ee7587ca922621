//! What recording costs, beside Sysprof 48, perf and framehop: `tests/bench cost [PART...]`
//!
//! The peers take turns within each round, and each figure is a median with its range. For
//! tuning, `ROUNDS=1 PEER=socket` runs less.

mod figures;
mod load;
mod offline;
mod recording;
mod slowdown;

use std::time::Duration;

use figures::Series;
use load::{Load, Loads};
use recording::{Peer, Run, Settings};
use unspool_tests::{Bus, isolate_this_program};

/// Three, unless the variable `ROUNDS` says otherwise.
fn rounds() -> usize {
    std::env::var("ROUNDS").map_or(3, |text| text.parse().expect("ROUNDS is a number"))
}

type Part = fn(&Bench);

struct Bench {
    bus: Bus,
    loads: Loads,
}

fn main() {
    isolate_this_program();
    let parts: [(&str, Part); 14] = [
        ("steady", steady),
        ("short", short),
        ("churn", churn),
        ("loss", loss),
        ("walker", |bench| offline::walker(&bench.loads)),
        ("replay", |bench| offline::replay(&bench.loads)),
        ("start", start),
        ("empty", |bench| slowdown::empty(&bench.loads)),
        ("slowdown", |bench| slowdown::measure(&bench.loads)),
        ("total", |bench| slowdown::total(&bench.loads)),
        ("builds", |bench| slowdown::builds(&bench.loads)),
        ("interrupt", |bench| slowdown::interrupt(&bench.loads)),
        ("growth", growth),
        ("huge", huge),
    ];
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let names = parts.map(|(name, _)| name);
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the parts are {names:?}"
    );
    let bench = Bench {
        bus: Bus::start(),
        loads: Loads::build(),
    };
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            part(&bench);
        }
    }
}

impl Bench {
    fn rounds(&self, load: Load, peers: &[Peer], settings: Settings) -> Vec<Vec<Run>> {
        let mut runs: Vec<Vec<Run>> = peers.iter().map(|_| Vec::new()).collect();
        for _ in 0..settings.rounds {
            for (peer, runs) in peers.iter().zip(&mut runs) {
                runs.push(recording::measure(&self.bus, *peer, settings, || {
                    self.loads.start(load)
                }));
            }
        }
        runs
    }

    /// Prints CPU a sample and memory, with each peer's ratio to the first.
    fn compare(&self, title: &str, load: Load, peers: &[Peer], settings: Settings) {
        println!(
            "\n{title}: µs of CPU a sample while recording, the same with start and end, and MiB beside the rings"
        );
        let only = std::env::var("PEER").unwrap_or_default();
        let is_chosen = |peer: &&Peer| peer.to_string().contains(&only);
        let peers: &Vec<Peer> = &peers.iter().filter(is_chosen).copied().collect();
        let runs = self.rounds(load, peers, settings);
        for (peer, own) in peers.iter().zip(&runs) {
            print!("  {peer:24}");
            for measure in [
                Run::microseconds_a_sample_recording,
                Run::microseconds_a_sample,
            ] {
                let [first, own] = [&runs[0], own].map(|runs| Series::of(runs, measure));
                print!(" {own:25.2} {:5.1}x", first.median() / own.median());
            }
            let samples = Series::of(own, |run| run.samples as f64).median();
            println!(
                " {:22.1} {samples:6.0} samples",
                Series::of(own, |run| run.mebibytes)
            );
        }
    }
}

fn steady(bench: &Bench) {
    let peers = [
        Peer::Sysprof,
        Peer::Socket,
        Peer::Record,
        Peer::RecordUser,
        Peer::RecordCopy,
        Peer::Pipe,
        Peer::Floor,
    ];
    bench.compare(
        "A steady stack of 40 frames on every core",
        Load::Steady,
        &peers,
        Settings::seconds(10),
    );
}

fn short(bench: &Bench) {
    let peers = [
        Peer::Sysprof,
        Peer::Socket,
        Peer::Pipe,
        Peer::Record,
        Peer::RecordCopy,
    ];
    for (title, is_cold) in [("A steady stack for 1 s", false), ("The same, cold", true)] {
        let settings = Settings {
            is_cold,
            ..Settings::seconds(1)
        };
        bench.compare(title, Load::Steady, &peers, settings);
    }
}

fn churn(bench: &Bench) {
    let peers = [
        Peer::Sysprof,
        Peer::Socket,
        Peer::Pipe,
        Peer::Record,
        Peer::RecordCopy,
    ];
    bench.compare("A gcc build", Load::Gcc, &peers, Settings::seconds(8));
    bench.compare(
        "Programs that live for 2 ms",
        Load::Brief,
        &peers,
        Settings::seconds(8),
    );
}

fn print_loss(peer: Peer, runs: &[Run]) {
    println!(
        "  {peer:26} {:24.0} {:20.0} {:28.0}",
        Series::of(runs, |run| (run.lost - run.skipped) as f64),
        Series::of(runs, |run| run.skipped as f64),
        Series::of(runs, |run| run.samples as f64)
    );
}

fn loss(bench: &Bench) {
    // `PerfEventOpen` refuses more than 10 kHz.
    let rates: [(u32, &[Peer]); 2] = [
        (10_000, &[Peer::Sysprof, Peer::Socket, Peer::Record]),
        (25_000, &[Peer::Record]),
    ];
    for (frequency, peers) in rates {
        println!(
            "\nEvery core busy at {frequency} Hz: samples lost, skipped by the kernel's timer, and written"
        );
        let runs = bench.rounds(
            Load::Steady,
            peers,
            Settings {
                frequency,
                ..Settings::seconds(3)
            },
        );
        for (peer, runs) in peers.iter().zip(runs) {
            print_loss(*peer, &runs);
        }
    }
}

fn start(bench: &Bench) {
    println!(
        "\nFrom the call to the first sample, with 2,000 idle processes: ms; and the ms of CPU that starting and ending take"
    );
    let _idlers = bench.loads.start(Load::Idlers(2000));
    std::thread::sleep(Duration::from_secs(2));
    let peers = [Peer::Sysprof, Peer::Socket, Peer::Record];
    let runs = bench.rounds(
        Load::Steady,
        &peers,
        Settings {
            rounds: 5,
            ..Settings::seconds(1)
        },
    );
    for (peer, runs) in peers.iter().zip(runs) {
        println!(
            "  {peer:26} {:24.0} {:24.1}",
            Series::of(&runs, |run| run.first_sample.as_secs_f64() * 1e3),
            Series::of(&runs, Run::milliseconds_to_start_and_end)
        );
    }
}

fn growth(bench: &Bench) {
    println!(
        "\nAt ten times the size, through Record: µs a sample in the second half, while recording and in all; MiB while recording and in all; samples lost"
    );
    let cases = [
        ("20 busy processes", Load::Crowd(20), 10),
        ("200 busy processes", Load::Crowd(200), 10),
        ("30 sampled libraries", Load::Libraries(30), 10),
        ("300 sampled libraries", Load::Libraries(300), 10),
        ("2 ms programs for 4 s", Load::Brief, 4),
        ("2 ms programs for 40 s", Load::Brief, 40),
    ];
    for (name, load, seconds) in cases {
        let runs = &bench.rounds(load, &[Peer::Record], Settings::seconds(seconds))[0];
        println!(
            "  {name:24} {:22.2} {:22.2} {:22.2} {:20.1} {:20.1} {:.0}",
            Series::of(runs, Run::microseconds_a_sample_late),
            Series::of(runs, Run::microseconds_a_sample_recording),
            Series::of(runs, Run::microseconds_a_sample),
            Series::of(runs, |run| run.mebibytes_recording),
            Series::of(runs, |run| run.mebibytes),
            Series::of(runs, |run| (run.lost - run.skipped) as f64),
        );
    }
}

fn huge(bench: &Bench) {
    let cases = [
        ("First samples in node and rustc", Load::Huge, 2),
        ("A Rust build", Load::Cargo, 10),
    ];
    for (title, load, seconds) in cases {
        println!("\n{title} at 10 kHz: samples lost, skipped by the kernel's timer, and written");
        let settings = Settings {
            frequency: 10_000,
            ..Settings::seconds(seconds)
        };
        let peers = [Peer::Sysprof, Peer::Record];
        for (peer, runs) in peers.iter().zip(bench.rounds(load, &peers, settings)) {
            print_loss(*peer, &runs);
        }
    }
}
