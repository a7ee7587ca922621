//! What programs send through Sysprof's own collector, and the agent's other instruments, as Sysprof reads them.

use unspool_tests::debian13;

use super::spans::{assert_cause, span, urgently};
use super::wall::report;
use super::*;

fn place() -> Place {
    let usr = "/var/cache/unspool-tests/collector/usr";
    Place::with(
        "spans",
        &format!(
            "gcc -O2 -g -pthread -I{usr}/include/sysprof-4 frames.c {usr}/lib/*/libsysprof-capture-4.a -o frames"
        ),
    )
}

fn in_sysprof(capture: &Path) -> String {
    run(debian13("/usr/bin/sysprof-cat").arg(capture))
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn marks_are_spans_and_come_only_when_asked_for() {
    on_both_routes(|_, user, via| {
        let place = place();
        let recorded = urgently(&place, user, &format!("{via} --marks -- ./frames"));
        let all = report(&recorded, "--no-inlines");
        let frames = span(&all, "Game: frame");
        assert_eq!([&frames["count"], &all["lost"]], [200, 0]);
        assert_cause(frames, "load_texture", "blocked");
        let counters = report(&recorded, "--counters");
        let sprites = list(&counters["counters"])
            .iter()
            .find(|it| it["name"] == "Sprites")
            .unwrap();
        assert_eq!(list(&sprites["points"]).last().unwrap()[1], 199.0);
        let text = in_sysprof(&recorded.path);
        assert!(
            text.matches("\"frame\"").count() >= 200 && text.contains("Sprites"),
            "{text}"
        );

        let unasked = place
            .start(user, &format!("{via} -- env >variables"))
            .succeed();
        assert!(!place.script("cat variables").contains("SYSPROF") && unasked.status.success());
    });
}

#[test]
#[ignore = "needs root, GJS and Sysprof 48; run tests/run"]
fn the_agents_instruments_show_in_sysprof() {
    isolated(|| {
        let (bus, place) = (Bus::start(), place());
        let _daemon = bus.start_daemon();
        let spin = "function spinInJs() { for (const end = Date.now() + 400; Date.now() < end;); } spinInJs()";
        let said = place.script(&format!(
            "SYSPROF_TRACE_FD=3 ./frames 3>shells; LC_ALL=C sed -i s/traced/redraw/ shells
            dbus-run-session /usr/bin/python3 shell.py shells unspool agent --perf --memory --disk --net --energy --battery \
                --compositor --gjs --tracefd --scheduler --capture=out -- sh -c './frames; gjs -c \"{spin}\"'"
        ));
        let text = in_sysprof(&place.join("out"));
        for words in [
            "\"traced\"",
            "\"redraw\"",
            "\"frame\"",
            "spinInJs",
            "\"Used\"",
            "RX Bytes",
            "\"Scheduler\"",
        ] {
            assert!(text.contains(words), "no {words} after {said} in {text}");
        }
        // A virtual machine may have none of these.
        for (flag, category) in [
            ("disk", "Disk"),
            ("battery", "Battery Charge"),
            ("energy", "RAPL"),
        ] {
            let is_skipped = said.contains(&format!("--{flag} is skipped: "));
            assert_ne!(
                is_skipped,
                text.contains(&format!("\"{category}")),
                "{flag}: {said}"
            );
        }
    });
}
