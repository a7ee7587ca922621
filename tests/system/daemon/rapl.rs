//! The RAPL profiler, on a made-up powercap class.

use std::fs::File;

use unspool_tests::client::Object;
use zbus::Fd;

use super::*;

const ZONE: &str = "/sys/class/powercap/intel-rapl:0";

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn power_is_recorded_one_run_at_a_time() {
    isolated(|| {
        let rig = Rig::start();
        let (client, path) = (Client::connect(User::Allowed), rig.scratch.join("power"));
        let start = |client: &Client| {
            let file = File::options()
                .append(true)
                .create(true)
                .open(&path)
                .unwrap();
            client.call::<()>(Object::RAPL, "Start", &(Options::new(), Fd::from(&file)))
        };
        let stop = || client.call::<()>(Object::RAPL, "Stop", &()).unwrap();
        mount_tmpfs("/sys/class");
        stop();
        assert_refused(start(&client), "NotSupported", "no RAPL energy counters");

        fs::create_dir_all(ZONE).unwrap();
        let write = |file, text| fs::write(format!("{ZONE}/{file}"), text).unwrap();
        write("name", "package-0\n");
        write("max_energy_range_uj", "262143328850\n");
        write("energy_uj", "1000000\n");
        start(&client).unwrap();
        write("next", "31000000\n");
        fs::rename(format!("{ZONE}/next"), format!("{ZONE}/energy_uj")).unwrap();
        assert_refused(start(&client), "Failed", "call Stop first");
        let joules = || {
            let capture = Capture::from_bytes(fs::read(&path).unwrap()).ok()?;
            let (mut last, mut joules) = (0, 0.0);
            for frame in capture.frames() {
                match frame.body {
                    Body::CounterDefinitions(counters) => {
                        let names = counters
                            .iter()
                            .map(|counter| (counter.category, counter.name));
                        assert!(names.eq([(&b"RAPL"[..], &b"Package Watt"[..])]));
                    }
                    Body::CounterValues(values) => {
                        let watts = f64::from_bits(values.iter().next().unwrap().1);
                        joules += watts * (frame.stamp.time - last) as f64 / 1e9;
                    }
                    _ => {}
                }
                last = frame.stamp.time;
            }
            Some(joules.round())
        };
        wait_until("the 30 joules", || joules() == Some(30.0));
        stop();

        let leaver = Client::connect(User::Allowed);
        start(&leaver).unwrap();
        leaver.leave();
        wait_until("the run to end with its client", || start(&client).is_ok());
    });
}
