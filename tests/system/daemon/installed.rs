//! Installing from source and from the `.deb`, and the unit under a real systemd.

use super::*;

fn packaging(script: &str) -> Command {
    let mut command = Command::new(repository("packaging").join(script));
    command.env("BUILD_DIR", program("unspool").parent().unwrap());
    command
}

#[test]
#[ignore = "needs systemd-analyze; run tests/run"]
fn the_units_exposure_is_low() {
    // The watch has the network.
    for (unit, tenths) in [("unspoold", 35), ("unspool-watch", 45)] {
        let mut analyze = Command::new("systemd-analyze");
        analyze.args([
            "security",
            "--offline=true",
            &format!("--threshold={tenths}"),
        ]);
        run(analyze.arg(repository(&format!("systemd/{unit}.service"))));
    }
}

#[test]
#[ignore = "needs the built programs; run tests/run"]
fn a_source_install_keeps_sysprofs_files_and_can_be_undone() {
    let scratch = Scratch::new();
    let root = scratch.join("staging area");
    let theirs = root.join("usr/share/polkit-1/actions/org.gnome.sysprof3.policy");
    fs::create_dir_all(theirs.parent().unwrap()).unwrap();
    fs::write(&theirs, "Sysprof's").unwrap();
    let script = |verb| {
        run(packaging("install")
            .arg(verb)
            .env("DESTDIR", &root)
            .env("PREFIX", "/opt/u"))
    };
    script("install");
    script("install");
    for file in [
        "lib/systemd/system/unspoold.service",
        "share/dbus-1/system-services/org.gnome.Sysprof2.service",
    ] {
        let text = fs::read_to_string(root.join("opt/u").join(file)).unwrap();
        assert!(
            text.contains("=/opt/u/libexec/unspool/unspoold\n"),
            "{text}"
        );
    }
    let watch =
        fs::read_to_string(root.join("opt/u/lib/systemd/system/unspool-watch.service")).unwrap();
    assert!(
        watch.contains("\nExecStart=/opt/u/bin/unspool watch "),
        "{watch}"
    );
    for file in [
        "etc/dbus-1/system.d/org.unspool.conf",
        "opt/u/libexec/unspool/unspool-unwinder",
        "opt/u/share/man/man1/unspool-record.1",
        "opt/u/share/bash-completion/completions/unspool",
    ] {
        assert!(fs::metadata(root.join(file)).unwrap().len() > 0);
    }
    script("uninstall");
    let left = run(Command::new("find").arg(&root).args(["-type", "f"]));
    assert_eq!(Path::new(left.trim_end()), theirs);
    assert_eq!(fs::read_to_string(theirs).unwrap(), "Sysprof's");
}

/// Boots a throwaway copy of the Debian 13 root, in which `booted.sh` installs and uses the package.
fn works_when_installed_on(bus: &str, with_bpf: bool) {
    let check = Scratch::new();
    run(packaging("build-deb")
        .arg(check.path())
        .env("DPKG_DEB_COMPRESSOR_TYPE", "none"));
    check.compile("known_chain.c", &[]);
    check.compile("preload/heap.c", &["-pthread"]);
    check.compile("waits.c", &["-pthread", "-Wno-unused-result"]);
    let record = "record -q --no-bpf-event --buildid-all -o perf.data -e cpu-clock --call-graph dwarf ./known_chain 100";
    run(debian13("/usr/bin/perf")
        .args(record.split(' '))
        .current_dir(check.path())
        .env("HOME", "/run"));
    // On the machine's own file system perf would link to the files, and so change their times.
    run(Command::new("cp")
        .args(["-r", "/run/.debug"])
        .arg(check.path()));
    #[cfg(target_arch = "x86_64")]
    check.compile("through_vdso32.c", &["-m32", "-nostdlib", "-static"]);
    fs::copy(
        repository("tests/fixtures/booted.sh"),
        check.join("booted.sh"),
    )
    .unwrap();

    for folder in ["/run/upper", "/run/work", "/run/root"] {
        fs::create_dir(folder).unwrap();
    }
    let layers = format!("lowerdir={DEBIAN13},upperdir=/run/upper,workdir=/run/work");
    run(Command::new("mount").args(["-t", "overlay", "-o", &layers, "overlay", "/run/root"]));
    let units = Path::new("/run/root/etc/systemd/system");
    if bus == "dbus-daemon" {
        fs::remove_file(units.join("dbus.service")).unwrap();
    }
    let unit = format!(
        "[Unit]\nSuccessAction=exit\nFailureAction=exit\n[Service]\nType=oneshot\n\
         ExecStart=/check/booted.sh {bus}\nStandardOutput=file:/check/log\n"
    );
    fs::write(units.join("check.service"), unit).unwrap();

    let cgroup = unspool_tests::Cgroup::new();
    let mut boot = Command::new("sh");
    boot.args([
        "-c",
        "echo $$ >\"$0/cgroup.procs\" && exec systemd-nspawn \"$@\"",
    ]);
    boot.arg(&cgroup.0)
        .args([
            "--directory=/run/root",
            "--boot",
            "--register=no",
            "--keep-unit",
        ])
        .args(["--private-network", "--link-journal=no", "--console=pipe"])
        .arg("--system-call-filter=perf_event_open")
        .args(with_bpf.then_some("--system-call-filter=bpf"))
        .arg("--capability=CAP_PERFMON,CAP_SYSLOG,CAP_IPC_LOCK")
        .arg(format!("--bind={}:/check", check.path().display()))
        .arg("systemd.unit=check.service");
    let console = boot.output().unwrap();
    let log = fs::read_to_string(check.join("log")).unwrap_or_else(|_| format!("{console:?}"));
    assert!(check.join("passed").exists(), "{log}");

    for name in ["sysprof", "tmp", "container", "imported"] {
        assert_known_chain(&check.join(format!("{name}.syscap")), "spin");
    }
    assert_known_chain(&check.join("shared.syscap"), "in_kernel");
    let stacks = assert_known_chain(&check.join("home.syscap"), "in_kernel");
    assert!(stacks.iter().any(|(stack, _)| stack.contains(";vfs_read")));
    let sum = |capture: &str, chain: &str| -> u64 {
        let stacks = folded(&check.join(capture));
        let lines = stacks.lines().filter(|it| it.contains(chain));
        lines
            .map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    };
    assert_eq!(sum("writes.syscap", ";main;many;"), 75);
    assert_eq!(sum("memory.syscap", ";medium"), 25 * 4080);
    assert!(sum("watched", ";main;outer;middle;inner;in_kernel;") >= 200);
    // It naps twice for 40 ms.
    assert!(sum("wall.syscap", ";main;shares;take_nap;") >= 39_000);
    let symbols = bundled_kallsyms(&Capture::open(check.join("home.syscap")).unwrap());
    assert!(symbols.contains(" vfs_read"), "{symbols}");
    // Only the kernel's whole list tells which functions are global.
    assert_eq!(symbols.contains(" T "), !with_bpf, "{symbols}");
    #[cfg(target_arch = "x86_64")]
    {
        let stacks = folded(&check.join("32.syscap"));
        assert!(
            stacks.contains(";begin;call_kernel;__kernel_vsyscall"),
            "{stacks}"
        );
    }
}

#[test]
#[ignore = "needs root, BPF and systemd-nspawn; run tests/run"]
fn the_package_works_beside_sysprof_on_dbus_daemon() {
    isolated(|| works_when_installed_on("dbus-daemon", true));
}

#[test]
#[ignore = "needs root and systemd-nspawn; run tests/run"]
fn the_package_works_beside_sysprof_on_dbus_broker_without_bpf() {
    isolated(|| works_when_installed_on("dbus-broker", false));
}
