//! How often `unspool diff` sees a change where there is none, and one where there is.
//!
//! As root: `tests/bench diff [idle|busy|live]`
//!
//! A hundred comparisons of two minutes would take days for all programs. So each program is recorded in
//! rounds, twice as it is and once with more work for one function. A comparison then replays the rounds,
//! from a random one on and with a coin of its own for each pair. `live` runs the command itself.

use std::process::{Command, Stdio};
use std::time::Instant;

use unspool_capture::Capture;
use unspool_profile::diff::{Change, Comparison, Design, Diff, Verdict};
use unspool_profile::{Filter, Profile, View};
use unspool_symbolize::{Detail, NameOptions};
use unspool_tests::{Scratch, median, program, random, repository, run, wanted_parts};

const ROUNDS: usize = 100;
const COMPARISONS: usize = 100;
const TIME_LIMIT: f64 = 120.0;
/// Each with its command, for PERCENT of the usual work of a function that has a tenth of the time.
const PROGRAMS: [(&str, &str, &str); 3] = [
    ("sqlite", "sqlite3 <PERCENT.sql", "sqlite3_randomness"),
    (
        "gcc",
        "gcc -O2 -c PERCENT.c -o /dev/null",
        "_cpp_parse_expr",
    ),
    (
        "Python",
        "/usr/bin/python3 library.py PERCENT",
        "TextWrapper.wrap",
    ),
];

fn unspool(scratch: &Scratch) -> Command {
    let mut command = Command::new(program("unspool"));
    command.current_dir(scratch.path());
    command
}

fn record(scratch: &Scratch, command: &str, percent: &str) -> Profile {
    let flags = ["record", "-q", "-F", "4000", "-o", "run", "--", "sh", "-c"];
    run(unspool(scratch)
        .args(flags)
        .arg(command.replace("PERCENT", percent)));
    let options = NameOptions {
        detail: Detail::Functions,
        ..NameOptions::default()
    };
    let capture = Capture::open(scratch.join("run")).unwrap();
    let mut profile = Profile::load(&capture, &Filter::default(), &options).unwrap();
    profile.show(View::Mixed).unwrap();
    profile
}

/// Two recordings of the usual work, and one of more. They are made in a random order.
fn record_round(scratch: &Scratch, command: &str) -> Vec<Profile> {
    let place = random(3);
    let percent = |at| if at == place { "120" } else { "100" };
    let mut round = Vec::from_iter((0..3).map(|at| record(scratch, command, percent(at))));
    round[place..].rotate_left(1);
    round
}

fn add(diff: &mut Diff, profile: &Profile, is_after: bool) {
    let copy = profile.select(&Filter::default()).unwrap();
    diff.add(copy, is_after).unwrap();
}

fn change_of(diff: &Diff, comparison: &Comparison, function: &str) -> Change {
    let mut rows = comparison.rows.iter();
    let row = rows.find(|it| diff.names[it.function as usize].text == function);
    row.unwrap().total
}

/// Shows `look` the comparison after each pair, up to where `--run` would stop.
fn replay(
    rounds: &[Vec<Profile>],
    pairs: usize,
    is_slower: bool,
    mut look: impl FnMut(&Diff, &Comparison),
) {
    let mut diff = Diff::default();
    diff.design = Design::InTurns;
    for round in rounds.iter().cycle().skip(random(rounds.len())).take(pairs) {
        let before = random(2);
        add(&mut diff, &round[before], false);
        add(
            &mut diff,
            &round[if is_slower { 2 } else { 1 - before }],
            true,
        );
        let comparison = diff.compare(0.1);
        look(&diff, &comparison);
        if comparison.open() == 0 {
            break;
        }
    }
}

/// Of the comparisons of so many recordings in a row with the next, those that show a change.
fn alarms_apart(rounds: &[Vec<Profile>], each: usize) -> String {
    let has_alarm = |window: &&[Vec<Profile>]| {
        let mut diff = Diff::default();
        (window.iter().enumerate()).for_each(|(at, it)| add(&mut diff, &it[0], at >= each));
        diff.compare(0.1).changes().any(Change::has_changed)
    };
    let windows = rounds.windows(2 * each);
    format!(
        "{} of {}",
        windows.clone().filter(has_alarm).count(),
        windows.len()
    )
}

/// A pair takes so many seconds.
fn measure((name, function): (&str, &str), rounds: &[Vec<Profile>], seconds: f64) {
    // No round is used twice in one comparison, even if there were time.
    let pairs = ROUNDS.min((TIME_LIMIT / seconds) as usize);
    let has_alarm = |_: &usize| {
        let mut alarm = false;
        replay(rounds, pairs, false, |_, it| {
            alarm |= it.changes().any(Change::has_changed)
        });
        alarm
    };
    let outcome = |_| {
        let (mut last, mut first_seen) = (None, f64::INFINITY);
        replay(rounds, pairs, true, |diff, comparison| {
            let change = change_of(diff, comparison, function);
            if change.verdict() == Verdict::Slower {
                first_seen = first_seen.min(diff.counts[0] as f64 * seconds);
            }
            last = Some((change, change.before / comparison.whole.before));
        });
        (last.unwrap(), first_seen)
    };
    let (alarms, outcomes) = std::thread::scope(|scope| {
        let alarms = scope.spawn(|| (0..COMPARISONS).filter(has_alarm).count());
        let outcomes = Vec::from_iter((0..COMPARISONS).map(outcome));
        (alarms.join().unwrap(), outcomes)
    });
    let count = |verdict| {
        outcomes
            .iter()
            .filter(|it| it.0.0.verdict() == verdict)
            .count()
    };
    let ((change, share), _) = outcomes[0];
    println!(
        "{name}, {pairs} pairs of {seconds:.2} s: {alarms} false alarms. {function} has {:.1}% and takes {:+.1}%: caught in {}, after {:.0} s; unchanged in {}. Without --run, false alarms: {} with one recording a side, {} with three, {} with ten.",
        100.0 * share,
        100.0 * change.difference() / change.before,
        count(Verdict::Slower),
        median(outcomes.iter().map(|it| it.1).collect()),
        count(Verdict::Same),
        alarms_apart(rounds, 1),
        alarms_apart(rounds, 3),
        alarms_apart(rounds, 10),
    );
}

fn replayed(scratch: &Scratch, has_neighbour: bool) {
    println!(
        "Of {COMPARISONS} comparisons, {}",
        if has_neighbour {
            "beside a busy neighbour"
        } else {
            "idle"
        }
    );
    for (name, command, function) in PROGRAMS {
        let mut neighbour = Command::new("/usr/bin/python3");
        neighbour
            .arg(scratch.join("neighbour.py"))
            .stdin(Stdio::piped());
        let (neighbour, start) = (
            has_neighbour.then(|| neighbour.spawn().unwrap()),
            Instant::now(),
        );
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| record_round(scratch, command)));
        let seconds = start.elapsed().as_secs_f64() / ROUNDS as f64 * 2.0 / 3.0;
        neighbour.into_iter().for_each(|mut it| drop(it.wait()));
        measure((name, function), &rounds, seconds);
    }
}

fn live(scratch: &Scratch) {
    for (name, command, _) in PROGRAMS {
        for percent in ["100", "120"] {
            let (mut diff, start) = (unspool(scratch), Instant::now());
            diff.args(["diff", "--run", "--fail-above", "10"]);
            let output = diff
                .args(["100", percent].map(|it| command.replace("PERCENT", it)))
                .output()
                .unwrap();
            let (seconds, said) = (
                start.elapsed().as_secs(),
                String::from_utf8_lossy(&output.stderr),
            );
            println!(
                "{name} at {percent}%: {} after {seconds} s. {}",
                output.status,
                said.trim()
            );
        }
    }
}

fn main() {
    let scratch = Scratch::new();
    let script =
        "cp $0/* .; for n in 100 120; do ./queries.sh $n >$n.sql; ./unit.sh $n >$n.c; done";
    run(Command::new("sh")
        .args(["-ec", script])
        .arg(repository("tests/fixtures/diff"))
        .current_dir(scratch.path()));
    let parts: [(_, fn(&Scratch)); 3] = [
        ("idle", |it| replayed(it, false)),
        ("busy", |it| replayed(it, true)),
        ("live", live),
    ];
    wanted_parts(parts).for_each(|part| part(&scratch));
}
