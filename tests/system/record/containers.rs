//! A user's own rootless containers, under the narrow grant.

use unspool_tests::{bind, mount_tmpfs};

use super::*;

/// Records a container twice: as it starts, and while it runs. `run` takes `known_chain`'s arguments.
fn records_its_own(prepare: &str, run: &str) {
    let (bus, place, user) = (Bus::start(), Place::new(), User::OwnOnly);
    let _daemon = bus.start_daemon();
    for file in ["subuid", "subgid"] {
        bind(
            place.scratch.write(file, "own-only:200000:65536\n"),
            format!("/etc/{file}"),
        );
    }
    // A container gets a `/proc` only where one is wholly in view, and crun wants one hierarchy.
    fs::create_dir("/run/proc").unwrap();
    for (kind, folder) in [("proc", "/run/proc"), ("cgroup2", "/sys/fs/cgroup")] {
        unspool_tests::run(Command::new("mount").args(["-t", kind, kind, folder]));
    }
    // Short, since sockets go there, and on a file system that any overlay can lie on.
    fs::create_dir("/run/home").unwrap();
    mount_tmpfs("/run/home");
    std::os::unix::fs::chown("/run/home", Some(user.uid()), Some(user.uid())).unwrap();
    let home = "export HOME=/run/home XDG_RUNTIME_DIR=/run/home; set -e";
    let with_libraries = "mkdir -p ~/root/{lib,lib64}; cp -L $(ldd known_chain | grep -o '/[^ ]*libc.so.6') ~/root/lib
                          cp -L /lib64/ld-linux* ~/root/lib64";
    let (code, printed) = place.try_script(user, &format!("{home}; {with_libraries}\n{prepare}"));
    assert_eq!(code, 0, "{printed}");
    let started = place
        .start_after(home, user, &format!("--via daemon -- {run} 400"))
        .succeed();
    assert_chain(&started.path, 200);

    let _running =
        Running::start(&mut place.shell(user, &format!("{home}; exec {run} {FOR_EVER}")));
    let pid = wait_for("the container", || {
        let (_, pids) = place.try_script(User::Root, "grep -lx inside /proc/*/comm | cut -d/ -f3");
        pids.trim().parse::<i32>().ok()
    });
    let words = format!("--via daemon -d 400ms -p {pid}");
    let attached = place.start(user, &words).succeed();
    assert_chain(&attached.path, 50);
    place
        .start(User::Prompted, &words)
        .finish()
        .assert_fails_saying("org.gnome.sysprof3.profile");
}

#[test]
#[ignore = "needs root, polkit and Podman; run tests/run"]
fn rootless_podman_under_a_subordinate_user() {
    let podman = "podman --cgroup-manager=cgroupfs --events-backend=none";
    isolated(|| {
        records_its_own(
            &format!("cp known_chain ~/root/inside; tar -C ~/root -c . | {podman} import - image"),
            &format!(
                "{podman} run --rm --network=none --cgroups=disabled --user 1000 --ulimit host image /inside"
            ),
        );
    });
}

#[test]
#[ignore = "needs root, polkit and Flatpak; run tests/run"]
fn a_flatpak() {
    let prepare = "mkdir -p ~/runtime/files ~/app/{files/bin,export}; mv ~/root ~/runtime/usr
        cp known_chain ~/app/files/bin/inside; cd; runtime=org.example.Base/$(uname -m)/master
        printf '[Runtime]\\nname=org.example.Base\\n' >runtime/metadata
        printf '[Application]\\nname=org.example.App\\nruntime=%s\\ncommand=inside\\n' $runtime >app/metadata
        mkdir runtime/usr/bin; cp /sbin/ldconfig runtime/usr/bin
        flatpak build-export --runtime repo runtime; flatpak build-export repo app
        flatpak --user remote-add --no-gpg-verify here repo
        flatpak --user install --noninteractive here org.example.Base org.example.App";
    isolated(|| {
        records_its_own(
            prepare,
            "flatpak --user run --no-session-bus --no-a11y-bus --no-documents-portal org.example.App",
        )
    });
}
