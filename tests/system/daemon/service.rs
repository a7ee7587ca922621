//! Events and processes, under both of Sysprof's names.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use unspool_sys::perf;
use unspool_tests::client::{NoHandle, Object, cpu_clock};
use zbus::{Fd, OwnedVariant};

use super::*;

fn count(event: &OwnedFd) -> u64 {
    let mut value = [0; 8];
    File::from(event.try_clone().unwrap())
        .read_exact(&mut value)
        .unwrap();
    u64::from_ne_bytes(value)
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn events_open_alone_and_in_groups() {
    isolated(|| {
        let rig = Rig::start();
        let (client, job) = (
            Client::connect(User::Allowed),
            rig.endless_job(User::Denied),
        );
        let options = with(cpu_clock(1000, 1 << 16), "from-the-future", "ignored");
        let leader = client.perf_event_open(&options, job.pid(), -1).unwrap();
        let enabled = with(cpu_clock(1000, 0), "disabled", false);
        let arguments = (&enabled, job.pid(), -1, Fd::from(&leader), 0_u64);
        let member = client.call::<zbus::OwnedFd>(Object::SERVICE, "PerfEventOpen", &arguments);
        let member = member.unwrap().into();
        let_it_spin(job.pid(), 30);
        assert_eq!(count(&member), 0, "a member runs only with its leader");
        perf::enable(leader.as_fd()).unwrap();
        wait_until("the member to count", || count(&member) > 0);

        let arguments = (&enabled, job.pid(), -1, 0_u64);
        let old = client.call::<zbus::OwnedFd>(Object::SYSPROF2, "PerfEventOpen", &arguments);
        let old = old.unwrap().into();
        wait_until("Sysprof2's event to count", || count(&old) > 0);
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_bad_event_is_refused_with_its_cause() {
    isolated(|| {
        let _rig = Rig::start();
        let (client, good) = (Client::connect(User::Allowed), || cpu_clock(1000, 0));
        let open = |options, pid, cpu| client.perf_event_open(&options, pid, cpu);
        let too_fast = with(good(), "sample_period", 99_999_u64);
        assert_refused(open(too_fast, -1, 0), "InvalidArgs", "least is 100000");
        let wrong_type = with(good(), "config", 0_u32);
        assert_refused(
            open(wrong_type, -1, 0),
            "InvalidArgs",
            "config has type u, not t",
        );
        assert_refused(open(good(), 0, 0), "InvalidArgs", "pid 0");
        assert_refused(open(good(), 1 << 21, 0), "Failed", "No such process");
        assert_refused(open(good(), -1, 30_000), "Failed", "CPU's number");
        let cgroup_flag = (good(), 3, 0, NoHandle, 4_u64);
        let result = client.call::<()>(Object::SERVICE, "PerfEventOpen", &cgroup_flag);
        assert_refused(result, "InvalidArgs", "flags");
        let null = File::open("/dev/null").unwrap();
        let bad_group = (good(), -1, 0, Fd::from(&null), 0_u64);
        let result = client.call::<()>(Object::SERVICE, "PerfEventOpen", &bad_group);
        assert_refused(result, "InvalidArgs", "not a perf event");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn processes_are_listed_and_described() {
    isolated(|| {
        let rig = Rig::start();
        let job = Running::start(&mut rig.job(User::Denied, &["600000", "two words"]));
        let_it_spin(job.pid(), 10);
        let client = Client::connect(User::Allowed);
        let pids: Vec<i32> = client.call(Object::SERVICE, "ListProcesses", &()).unwrap();
        assert!(pids.contains(&job.pid()) && pids.contains(&rig.daemon.pid()));

        let attributes = "pid,cmdline,comm,maps,statm,mountinfo,cgroup,environ";
        let all: Vec<HashMap<String, OwnedVariant>> =
            (client.call(Object::SERVICE, "GetProcessInfo", &attributes)).unwrap();
        let is_job = |info: &&HashMap<_, OwnedVariant>| *info["pid"] == job.pid().into();
        let info = all.iter().find(is_job).unwrap();
        let text = |name: &str| info[name].downcast_ref::<&str>().unwrap();
        let program = rig.known_chain().display().to_string();
        assert_eq!(text("cmdline"), format!("{program} 600000 'two words'"));
        assert_eq!(text("comm"), "known_chain");
        assert_eq!(text("statm").split(' ').count(), 7);
        for name in ["maps", "mountinfo", "cgroup"] {
            let file = fs::read_to_string(format!("/proc/{}/{name}", job.pid())).unwrap();
            assert_eq!(text(name), file.trim_end());
        }
        assert!(!info.contains_key("environ"));
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn kernel_symbols_are_those_of_kallsyms() {
    isolated(|| {
        let _rig = Rig::start();
        let client = Client::connect(User::Allowed);
        let symbols: Vec<(u64, u8, String)> =
            (client.call(Object::SYSPROF2, "GetKernelSymbols", &())).unwrap();
        let (address, kind, _) = symbols
            .iter()
            .find(|(.., name)| name == "schedule")
            .unwrap();
        let line = format!("{address:016x} {} schedule\n", *kind as char);
        assert!(
            *address != 0
                && fs::read_to_string("/proc/kallsyms")
                    .unwrap()
                    .contains(&line)
        );
    });
}
