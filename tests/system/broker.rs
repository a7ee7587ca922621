//! The broker, asked by a stand-in for an unwinder that has been taken over.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::MsgFlags;
use nix::sys::stat::{Mode, major, minor};
use rustix::thread::CapabilitySet;
use unspool_broker::protocol::{Channel, Denial, FileRequest, Inode, MappingClaim, ProcFile};
use unspool_broker::{
    FileServer, Launch, LaunchError, Outcome, Plan, Requester, Scope, Supervisor, UnwinderProgram,
};
use unspool_perf::events::{Control, Events};
use unspool_tests::{Running, Scratch, User, isolated, status_field, wait_until};

struct Served {
    channel: Channel,
    breaches: Receiver<String>,
}

impl Served {
    fn new(pids: &[i32], only_uid: Option<u32>, owner: Requester) -> Self {
        let ((channel, theirs), (report, breaches)) = (Channel::pair().unwrap(), mpsc::channel());
        let server = FileServer::new(
            Scope::Processes {
                pids: pids.into(),
                only_uid,
            },
            owner,
            false,
            unspool_broker::UnwinderProgram(unspool_tests::program("unspool")),
        );
        server
            .spawn_channel(theirs, move |how| report.send(how.to_string()).unwrap())
            .unwrap();
        Self { channel, breaches }
    }

    fn covering(pids: &[i32]) -> Self {
        Self::new(pids, None, Requester::current())
    }

    fn ask(&self, request: FileRequest) -> Result<OwnedFd, Denial> {
        self.channel.send(&request, &[]).unwrap();
        let answer = self.channel.answer().unwrap();
        answer.map(|mut files| files.remove(0))
    }

    fn maps(&self, tid: i32) -> Result<(), Denial> {
        self.ask(FileRequest::Proc {
            tid,
            files: vec![ProcFile::Maps],
        })
        .map(drop)
    }

    fn file(&self, tid: i32, path: &Path) -> Result<(), Denial> {
        self.ask(FileRequest::Mapped(mapping(tid, path))).map(drop)
    }
}

/// A claim that a process maps whatever is at `path`, with the right inode.
fn mapping(tid: i32, path: &Path) -> MappingClaim {
    let file = path.metadata().unwrap();
    let inode = Some(Inode {
        major: major(file.dev()) as u32,
        minor: minor(file.dev()) as u32,
        number: file.ino(),
    });
    MappingClaim {
        tid,
        ancestors: Vec::new(),
        start: 0,
        end: u64::MAX,
        inode,
        path: path.as_os_str().as_bytes().into(),
    }
}

/// No process has this pid.
const GONE: i32 = i32::MAX;

fn copy_of(scratch: &Scratch, program: &str) -> std::path::PathBuf {
    // Another thread's fork could keep a file that we wrote busy, so `cp` writes it.
    unspool_tests::run(Command::new("cp").arg(program).arg(scratch.join("copy")));
    scratch.join("copy")
}

fn waiting(command: &mut Command) -> Running {
    let process = Running::start(command.stdin(Stdio::piped()));
    wait_until("it to wait", || {
        status_field(process.pid(), "State").is_some_and(|state| state.starts_with('S'))
    });
    process
}

#[test]
fn a_path_gives_only_the_regular_elf_file_that_was_mapped() {
    let (scratch, channel) = (Scratch::new(), Served::covering(&[]));
    let elf = copy_of(&scratch, "/bin/cat");
    let given = channel
        .ask(FileRequest::Mapped(mapping(GONE, &elf)))
        .unwrap();
    assert_eq!(
        OFlag::from_bits_retain(fcntl(&given, FcntlArg::F_GETFL).unwrap()) & OFlag::O_ACCMODE,
        OFlag::O_RDONLY
    );
    let mut bytes = Vec::new();
    File::from(given).read_to_end(&mut bytes).unwrap();
    assert_eq!(bytes, fs::read(&elf).unwrap());

    let text = scratch.write(
        "text",
        "a secret that is longer than an ELF header, but is not one",
    );
    symlink(&elf, scratch.join("link")).unwrap();
    symlink(scratch.path(), scratch.join("folder")).unwrap();
    nix::unistd::mkfifo(&scratch.join("fifo"), Mode::S_IRWXU).unwrap();
    let special = [
        "/dev/null",
        "/proc/self/exe",
        "/proc/self/mem",
        "/proc/self/environ",
    ]
    .map(Into::into);
    for path in [
        text.clone(),
        scratch.join("link"),
        scratch.join("folder/copy"),
        scratch.join("fifo"),
        scratch.path().into(),
    ]
    .iter()
    .chain(&special)
    {
        assert_eq!(
            channel.file(GONE, path),
            Err(Denial::NoSuchFile),
            "{path:?}"
        );
    }
    let other_inode = MappingClaim {
        inode: mapping(GONE, &text).inode,
        ..mapping(GONE, &elf)
    };
    assert_eq!(
        channel.ask(FileRequest::Mapped(other_inode)).err(),
        Some(Denial::NoSuchFile)
    );
}

#[test]
fn a_debug_link_is_a_file_name_and_nothing_more() {
    let (scratch, channel) = (Scratch::new(), Served::covering(&[]));
    let elf = copy_of(&scratch, "/bin/cat");
    fs::copy(&elf, scratch.join("copy.debug")).unwrap();
    let ask = |link: &str| {
        channel
            .ask(FileRequest::Debug {
                mapping: mapping(GONE, &elf),
                build_id: Vec::new(),
                link: link.into(),
            })
            .is_ok()
    };
    assert_eq!(
        ["copy.debug", "../../bin/cat", "/bin/cat", ".."].map(ask),
        [true, false, false, false]
    );
}

#[test]
fn only_processes_in_scope_are_answered_for() {
    let scratch = Scratch::new();
    let outsider = waiting(&mut Command::new(copy_of(&scratch, "/bin/cat")));
    let deleted = mapping(outsider.pid(), &scratch.join("copy"));
    fs::remove_file(scratch.join("copy")).unwrap();
    let target = waiting(Command::new("sh").args(["-c", "cat; true"]));
    let child = unspool_tests::wait_for("a child", || unspool_tests::children(target.pid()).pop());
    // Start times are in hundredths of a second, and the outsider must be older than the recording.
    std::thread::sleep(Duration::from_millis(30));

    let channel = Served::covering(&[target.pid()]);
    assert_eq!(
        [target.pid(), child].map(|pid| channel.maps(pid)),
        [Ok(()); 2]
    );
    for pid in [outsider.pid(), std::process::id() as i32, 1, 0, -1, GONE] {
        assert_eq!(channel.maps(pid), Err(Denial::NoSuchProcess), "{pid}");
    }
    assert_eq!(
        channel.ask(FileRequest::Mapped(deleted.clone())).err(),
        Some(Denial::NoSuchFile)
    );
    assert!(
        Served::covering(&[outsider.pid()])
            .ask(FileRequest::Mapped(deleted))
            .is_ok()
    );
}

#[test]
#[ignore = "needs root; run tests/run"]
fn neither_a_reused_pid_nor_a_path_reaches_what_the_owner_cannot() {
    isolated(|| {
        let (scratch, user) = (Scratch::new(), User::OwnOnly);
        let target = waiting(&mut user.command("cat"));
        let pid = target.pid();
        let owner = Requester {
            uid: user.uid(),
            gid: user.uid(),
            groups: Vec::new(),
        };
        let channels =
            [Some(user.uid()), None].map(|only_uid| Served::new(&[pid], only_uid, owner.clone()));
        let elf = copy_of(&scratch, "/bin/cat");
        assert!(
            channels
                .iter()
                .all(|channel| channel.maps(pid).is_ok() && channel.file(GONE, &elf).is_ok())
        );

        drop(target);
        std::thread::sleep(Duration::from_millis(30));
        fs::set_permissions(&elf, Permissions::from_mode(0o750)).unwrap();
        fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
        let roots = waiting(&mut Command::new(&elf));
        assert_eq!(roots.pid(), pid);
        for channel in channels {
            assert_eq!(channel.maps(pid), Err(Denial::NoSuchProcess));
            assert_eq!(channel.file(pid, &elf), Err(Denial::NoSuchFile));
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_new_process_with_the_owners_uid_and_more_rights_is_out_of_scope() {
    isolated(|| {
        let uid = User::OwnOnly.uid();
        let target = waiting(&mut User::OwnOnly.command("cat"));
        let owner = Requester {
            uid,
            gid: uid,
            groups: Vec::new(),
        };
        let channel = Served::new(&[target.pid()], Some(uid), owner);
        let is_served = |gid: u32, capabilities: &str| {
            let line = format!(
                "--reuid={uid} --regid={gid} --clear-groups --inh-caps={capabilities} --ambient-caps={capabilities} cat"
            );
            let other = waiting(Command::new("setpriv").args(line.split(' ')));
            wait_until("cat", || {
                status_field(other.pid(), "Name").unwrap() == "cat"
            });
            channel.maps(other.pid()).is_ok()
        };
        assert!(is_served(uid, "-all"));
        assert!(!is_served(uid, "+net_raw"));
        assert!(!is_served(uid + 1, "-all"));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_descriptor_is_not_reopened_for_an_inode_that_the_unwinder_chose() {
    isolated(|| {
        let (scratch, user) = (Scratch::new(), User::OwnOnly);
        let (program, secret) = (copy_of(&scratch, "/bin/cat"), scratch.join("secret"));
        unspool_tests::run(
            Command::new("install")
                .args(["-m600", "/bin/true"])
                .arg(&secret),
        );
        let holds = "import os, sys; os.set_inheritable(os.open(sys.argv[1], os.O_PATH), True); os.execv(sys.argv[2], ['cat'])";
        let target = waiting(
            user.command("/usr/bin/python3")
                .args(["-c", holds])
                .arg(&secret)
                .arg(&program),
        );
        fs::remove_file(&program).unwrap();
        // Without these `map_files` fails, as it does when a mapping has just gone.
        let mut sets = rustix::thread::capabilities(None).unwrap();
        sets.effective -= CapabilitySet::SYS_ADMIN | CapabilitySet::CHECKPOINT_RESTORE;
        rustix::thread::set_capabilities(None, sets).unwrap();
        let owner = Requester {
            uid: user.uid(),
            gid: user.uid(),
            groups: Vec::new(),
        };
        let channel = Served::new(&[target.pid()], Some(user.uid()), owner);
        let claim = MappingClaim {
            path: format!("{} (deleted)", program.display()).into(),
            ..mapping(target.pid(), &secret)
        };
        let mut given = Vec::new();
        File::from(channel.ask(FileRequest::Mapped(claim)).unwrap())
            .read_to_end(&mut given)
            .unwrap();
        assert!(given == fs::read("/bin/cat").unwrap());
    });
}

#[test]
fn a_breach_of_the_protocol_closes_the_channel() {
    let raw = |bytes: &[u8], attached: &[OwnedFd]| {
        let channel = Served::covering(&[]);
        unspool_sys::fd::send(channel.channel.as_fd(), bytes, attached, MsgFlags::empty()).unwrap();
        assert_eq!(channel.channel.receive::<()>().unwrap(), None);
        channel.breaches.recv().unwrap()
    };
    let vdso = [3];
    assert!(raw(&[0xff; 9], &[]).contains("malformed"));
    assert!(raw(&[3, 0], &[]).contains("malformed"));
    assert!(raw(&[0; 9000], &[]).contains("too long"));
    assert!(raw(&vdso, &[File::open("/dev/null").unwrap().into()]).contains("descriptors"));
    let channel = Served::covering(&[]);
    let files = vec![ProcFile::Maps; 2];
    channel
        .channel
        .send(&FileRequest::Proc { tid: 1, files }, &[])
        .unwrap();
    assert!(channel.channel.answer().is_err());
    assert!(channel.breaches.recv().unwrap().contains("too long"));
}

/// Launches a shell script as the unwinder.
fn launch_script(scratch: &Scratch, text: &str) -> Result<Supervisor, LaunchError> {
    let program = copy_of(scratch, scratch.write("script", text).to_str().unwrap());
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    unspool_broker::launch(Launch {
        program: UnwinderProgram(program),
        plan: Plan {
            passed_on: Vec::new(),
            prober: None,
            description: unspool_capture::Description::new(),
            events: Events {
                list: Vec::new(),
                side_band: Vec::new(),
                quick: Vec::new(),
                bpf_outputs: None,
                standby: None,
                picks_tasks: false,
                control: Control::Client,
                stack_size: 0,
                ring_size: 0,
            },
            scope: Scope::Processes {
                pids: Vec::new(),
                only_uid: None,
            },
        },
        output: File::create(scratch.join("out")).unwrap().into(),
        stop: None,
        owner: Requester::current(),
    })
}

#[test]
fn an_unwinder_that_breaches_is_killed_and_its_words_stay_text() {
    let scratch = Scratch::new();
    let outcome = |script: &str| {
        // The first argument names the control socket. The other sockets are channels.
        let text = format!(
            "#!/bin/bash\ncontrol=${{1#*=}}\n\
            for fd in /dev/fd/*; do [[ -S $fd && $fd != */$control ]] && channel=${{fd##*/}}; done\n\
            printf '\\0' >&$control\nsleep 0.1\n{script}\nexec sleep 60\n"
        );
        let session = launch_script(&scratch, &text);
        let session = session.unwrap();
        let (pid, outcome) = (session.pid() as i32, session.serve());
        assert_eq!(status_field(pid, "State"), None);
        outcome
    };
    let malformed = Outcome::Breach("the message is malformed".into());
    assert_eq!(outcome("printf junk >&$channel"), malformed);
    assert_eq!(outcome("printf junk >&$control"), malformed);
    assert_eq!(
        outcome("printf '\\3\\4a\\033[m' >&$control"),
        Outcome::Failed("a [m".into())
    );
}
