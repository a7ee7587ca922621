//! The files of `/proc`, the names of functions, and the broker's messages.

use unspool_broker::maps;
use unspool_broker::protocol::{self, FileRequest, Look, UnwinderStatus};
use unspool_perf::tasks::Stat;
use unspool_symtab::{Dots, MAX_NAME, Origin, demangle, with_parameters};

/// The bytes are each kind of file in turn.
pub fn proc_files(input: &[u8]) {
    maps(input);
    mountinfo(input);
    let stat = b") S 42 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 9001 0\n";
    let named = Stat::parse(&[b"7 (", input, stat].concat()).unwrap();
    assert_eq!(
        (named.parent, named.started),
        (42, 9001),
        "a name forged it"
    );
    let _ = Stat::parse(input);
    let status = unspool_perf::Status(input.into());
    assert!(
        status
            .numbers::<u32>("Uid")
            .is_none_or(|it| it.len() < input.len())
    );
    let _ = status.mask("CapEff");
    let cpus = unspool_perf::topology::parse_list(&String::from_utf8_lossy(input));
    assert!(cpus.is_none_or(|it| it.is_sorted_by(|a, b| a < b)));
}

/// A symbol gives a name of a bounded length, which can be shortened.
pub fn names(input: &[u8]) {
    for dots in [Dots::AreSuffixes, Dots::MayBeSuffixes, Dots::AreScopes] {
        let name = demangle(input, dots);
        assert!(name.len() <= 2 * MAX_NAME);
        let _ = Origin::of(input, input, dots);
        unspool_profile::without_arguments(&name);
        for width in [8, 60] {
            unspool_profile::abbreviate(&name, width);
        }
    }
    with_parameters(&String::from_utf8_lossy(input));
    unspool_languages::plain_name(&unspool_languages::function_of(input));
}

/// A line that parses is printed and parsed again to the same mapping.
fn maps(input: &[u8]) {
    for line in maps::parse(input) {
        let maps::MapsLine {
            start,
            end,
            offset,
            inode,
            ..
        } = line;
        let mode = if line.executable { "r-xp" } else { "r--p" };
        let head = format!(
            "{start:x}-{end:x} {mode} {offset:08x} {:02x}:{:02x} {}   ",
            inode.major, inode.minor, inode.number
        );
        assert_eq!(
            maps::MapsLine::parse(&[head.as_bytes(), line.printed_path].concat()),
            Some(line)
        );
        assert!(start < end && line.path().len() <= line.printed_path.len());
    }
}

/// No line gives more than one mount, and unescaping never makes a path longer.
fn mountinfo(input: &[u8]) {
    let mounts = unspool_symbolize::parse_mountinfo(input);
    assert!(mounts.len() <= input.split(|&byte| byte == b'\n').count());
    for mount in mounts {
        assert!(mount.layers().len() <= input.len());
        assert!(mount.point.as_os_str().len() + mount.root.as_os_str().len() <= input.len());
    }
}

/// A message that decodes holds no more than its bytes did, and survives being sent.
pub fn messages(input: &[u8]) {
    let input = &input[..input.len().min(protocol::MAX_MESSAGE_SIZE)];
    if let Ok(UnwinderStatus::Failed(text)) = protocol::decode(input) {
        assert!(text.len() < input.len());
    }
    if let Ok(looks) = protocol::decode::<Vec<Option<Look>>>(input) {
        assert!(
            looks
                .iter()
                .flatten()
                .all(|it| it.stack.len() < input.len())
        );
    }
    if let Ok(request) = protocol::decode::<FileRequest>(input) {
        let (ours, theirs) = protocol::Channel::pair().unwrap();
        ours.send(&request, &[]).unwrap();
        assert_eq!(theirs.receive().unwrap(), Some(request));
    }
}

pub(super) fn proc_seeds() -> Vec<Vec<u8>> {
    let made_up: [&[u8]; 4] = [
        b"55d0-56d0 r-xp 00001000 103:2ff 77    /a b\\012\xff (deleted)\n7f00-7f80 rw-p 00000000 00:00 0 \n",
        b"1 2 0:3 /a\\040b /c rw shared:1 - overlay o rw,lowerdir=/l\\072:/m,upperdir=/u\n4 1 8:1 / / rw - ext4 /dev/a rw\n",
        b"Name:\ta\nUid:\t7\t8\t9\t10\nCapEff:\t00a0\n",
        b"0-1,3,6\n",
    ];
    made_up.map(Vec::from).into()
}

pub(super) fn name_seeds() -> Vec<Vec<u8>> {
    let symbols = [
        "_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJRKiEEEvN9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_.cold",
        "_ZZ4mainENKUlvE_clEv@plt",
        "_RNvCs1234_7mycrate3foo",
        "_ZN4core3fmt5write17h0123456789abcdefE.llvm.12",
        "main.(*T).Run[go.shape.int].func1",
        "JS:*spin /my app/a b.js:12:14",
    ];
    symbols.map(Vec::from).into()
}

pub(super) fn message_seeds() -> Vec<Vec<u8>> {
    let mapped = b"\x01\x0e\x02\x02\x04\x80\x20\x80\x40\x01\x08\x01\x4d\x04/a/b";
    assert!(protocol::decode::<FileRequest>(mapped).is_ok());
    vec![mapped.into()]
}
