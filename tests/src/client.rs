//! A blocking D-Bus client for our daemon and for Sysprof's.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, JoinHandle};

use futures_lite::future::block_on;
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use unspool_sys::perf;
use zbus::{Connection, DynamicType, Fd, Result, Signature, Type, Variant};

use crate::User;

/// The daemon's main name on the bus.
pub const DAEMON_NAME: &str = "org.gnome.Sysprof3";
/// The usual place, so programs find the bus without being told.
pub(crate) const SOCKET: &str = "/run/dbus/system_bus_socket";
/// polkitd's name on the bus.
pub const POLKIT_NAME: &str = "org.freedesktop.PolicyKit1";

/// An interface, and where it is served.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Object {
    pub name: &'static str,
    pub path: &'static str,
    pub interface: &'static str,
}

#[allow(missing_docs)]
#[rustfmt::skip]
impl Object {
    pub const SERVICE: Self = Self::at(DAEMON_NAME, "/org/gnome/Sysprof3", "org.gnome.Sysprof3.Service");
    pub const UNWINDER: Self = Self::at(DAEMON_NAME, "/org/gnome/Sysprof3/Unwinder", "org.gnome.Sysprof3.Unwinder");
    pub const RAPL: Self = Self::at(DAEMON_NAME, "/org/gnome/Sysprof3/RAPL", "org.gnome.Sysprof3.Profiler");
    pub const RECORDER: Self = Self::at(DAEMON_NAME, "/org/unspool/Recorder1", "org.unspool.Recorder1");
    pub const SYSPROF2: Self = Self::at("org.gnome.Sysprof2", "/org/gnome/Sysprof2", "org.gnome.Sysprof2");
    pub const BUS: Self = Self::at("org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus");
    pub const POLKIT: Self = Self::at(POLKIT_NAME, "/org/freedesktop/PolicyKit1/Authority", "org.freedesktop.PolicyKit1.Authority");

    const fn at(name: &'static str, path: &'static str, interface: &'static str) -> Self {
        Self { name, path, interface }
    }
}

/// An `a{sv}`.
pub type Options<'a> = HashMap<&'static str, Variant<'a>>;

/// Handle -1, with no descriptor attached.
pub struct NoHandle;

impl Type for NoHandle {
    const SIGNATURE: &'static Signature = &Signature::Fd;
}

impl Serialize for NoHandle {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_u32(u32::MAX)
    }
}

/// What Sysprof asks of `PerfEventOpen` on a machine without counters. A size of 0 copies no stack.
pub fn cpu_clock(frequency: u32, stack_size: u32) -> Options<'static> {
    let flags = ["comm", "disabled", "exclude_idle", "mmap", "mmap2", "task"];
    let flags = flags.into_iter().chain(["sample_id_all", "use_clockid"]);
    let mut options: Options = flags.map(|flag| (flag, true.into())).collect();
    options.extend([
        ("clockid", nix::libc::CLOCK_MONOTONIC.into()),
        ("type", perf::bindings::PERF_TYPE_SOFTWARE.into()),
        ("config", 0_u64.into()),
        ("sample_period", u64::from(1_000_000_000 / frequency).into()),
        ("sample_type", 0x10027_u64.into()),
        ("wakeup_events", 149_u32.into()),
    ]);
    if stack_size != 0 {
        options.extend([
            ("sample_type", 0x13027_u64.into()),
            ("sample_stack_user", stack_size.into()),
            ("sample_regs_user", unspool_perf::USER_REGISTERS.into()),
        ]);
    }
    options
}

/// The options of `Record` that name one process.
pub fn process_target(pid: i32) -> Options<'static> {
    let pidfd = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
    Options::from([("pidfds", vec![Fd::from(pidfd)].into())])
}

/// The two signatures of `Unwind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// It returns a socket.
    Socket,
    /// It takes a pipe. Sysprof's daemon has only this form.
    Pipe,
}

/// One connection to the test's bus. Dropping the last clone leaves the bus.
#[derive(Clone)]
pub struct Client(pub Connection);

impl Client {
    /// Connects as a user.
    pub fn connect(user: User) -> Self {
        assert!(crate::extent::is_isolated(), "this is the machine's bus");
        let socket = user.does(|| UnixStream::connect(SOCKET).unwrap());
        let builder = zbus::connection::Builder::unix_stream(socket).user_id(user.uid());
        Self(block_on(builder.build()).unwrap())
    }

    /// Leaves the bus, even with calls pending.
    pub fn leave(self) {
        block_on(self.0.close()).unwrap();
    }

    /// Calls a method.
    pub fn call<R: DeserializeOwned + Type>(
        &self,
        object: Object,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        let (name, interface) = (Some(object.name), Some(object.interface));
        let call = (self.0).call_method(name, object.path, interface, method, arguments);
        block_on(call)?.body().deserialize()
    }

    /// Whether anyone owns a name.
    pub fn has_owner(&self, name: &str) -> bool {
        self.call(Object::BUS, "NameHasOwner", &name).unwrap()
    }

    /// `PerfEventOpen` with no group and no flags.
    pub fn perf_event_open(&self, options: &Options, pid: i32, cpu: i32) -> Result<OwnedFd> {
        let arguments = (options, pid, cpu, NoHandle, 0_u64);
        let event: zbus::OwnedFd = self.call(Object::SERVICE, "PerfEventOpen", &arguments)?;
        Ok(event.into())
    }

    /// Opens an event for every process on each online CPU, as Sysprof does.
    pub fn open_on_every_cpu(&self, options: &Options) -> Result<Vec<(OwnedFd, i32)>> {
        let cpus = unspool_perf::topology::online_cpus(Path::new("/sys")).unwrap();
        let open = |cpu| Ok((self.perf_event_open(options, -1, cpu)?, cpu));
        cpus.into_iter().map(open).collect()
    }

    /// Calls `Unwind`, and enables the events.
    pub fn unwind(&self, form: Form, stack: u32, events: Vec<(OwnedFd, i32)>) -> Result<Stream> {
        let stop = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).unwrap();
        let handles: Vec<_> = events.iter().map(|(fd, cpu)| (Fd::from(fd), cpu)).collect();
        let output = match form {
            Form::Socket => {
                let arguments = (stack, handles, Fd::from(&stop));
                self.call::<zbus::OwnedFd>(Object::UNWINDER, "Unwind", &arguments)?
                    .into()
            }
            Form::Pipe => {
                let (reader, writer) = io::pipe().unwrap();
                let arguments = (stack, handles, Fd::from(&stop), Fd::from(&writer));
                self.call::<()>(Object::UNWINDER, "Unwind", &arguments)?;
                reader.into()
            }
        };
        for (event, _) in &events {
            perf::enable(event.as_fd()).unwrap();
        }
        Ok(Stream::new(output, events, Some(stop)))
    }

    /// Samples the whole machine through `PerfEventOpen` and `Unwind`.
    pub fn unwind_everything(&self, form: Form, frequency: u32, stack: u32) -> Result<Stream> {
        let events = self.open_on_every_cpu(&cpu_clock(frequency, stack))?;
        self.unwind(form, stack, events)
    }

    /// Calls `Record`.
    pub fn record(&self, options: &Options) -> Result<Stream> {
        let socket: zbus::OwnedFd = self.call(Object::RECORDER, "Record", &(options,))?;
        Ok(Stream::new(socket.into(), Vec::new(), None))
    }
}

/// A recording under way. Nothing reads it before [`Stream::reading`] or [`Stream::finish`].
#[derive(Debug)]
pub struct Stream {
    /// The socket or pipe from which the capture is read.
    pub output: OwnedFd,
    events: Vec<(OwnedFd, i32)>,
    stop: Option<EventFd>,
    reader: Option<JoinHandle<Vec<u8>>>,
}

impl Stream {
    fn new(output: OwnedFd, events: Vec<(OwnedFd, i32)>, stop: Option<EventFd>) -> Self {
        Self {
            output,
            events,
            stop,
            reader: None,
        }
    }

    /// Starts a thread that reads the capture as it comes.
    pub fn reading(mut self) -> Self {
        let mut output = std::fs::File::from(self.output.try_clone().unwrap());
        let read_all = move || {
            // A read from a pipe in packet mode discards what does not fit.
            let (mut bytes, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                bytes.extend_from_slice(&buffer[..count]);
            }
            bytes
        };
        self.reader.get_or_insert_with(|| thread::spawn(read_all));
        self
    }

    /// Asks for the end of the recording, and does not wait.
    pub fn stop(&self) {
        for (event, _) in &self.events {
            perf::disable(event.as_fd()).unwrap();
        }
        match &self.stop {
            Some(stop) => drop(stop.write(1).unwrap()),
            None => {
                let socket = UnixStream::from(self.output.try_clone().unwrap());
                socket.shutdown(Shutdown::Write).unwrap();
            }
        }
    }

    /// Ends the recording, and returns the capture.
    pub fn finish(self) -> Vec<u8> {
        self.stop();
        self.read_to_end()
    }

    /// Returns the capture once the other side has ended it.
    pub fn read_to_end(self) -> Vec<u8> {
        let mut stream = self.reading();
        stream.reader.take().unwrap().join().unwrap()
    }
}

/// A failed call's error name, less `org.freedesktop.DBus.Error.`, then `: ` and its message.
#[track_caller]
pub fn refusal<T>(result: Result<T>) -> String {
    let text = result.err().expect("the call should fail").to_string();
    text.trim_start_matches("org.freedesktop.DBus.Error.")
        .into()
}
