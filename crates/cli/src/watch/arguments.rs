//! The flags and the variables of `watch`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::{Args, ValueEnum, ValueHint};
use nix::sys::utsname::uname;
use unspool_client::Recorder;
use unspool_watch::{Labels, Protocol, Trigger, Uri, pairs, parse_url};

use crate::sampling::Via;
use crate::values;

/// Pyroscope takes 30 for a series, of which Unspool has ten.
const MAX_LABELS: usize = 20;
const MAX_LABEL_BYTES: usize = 4096;

const AFTER_HELP: &str = "\
Examples:
  unspool watch --dir /var/tmp/profiles --keep 30m     the last half hour, on disk
  unspool report /var/tmp/profiles --from '10m ago'    what has happened lately
  unspool watch --otlp http://collector:4318 --label env=prod
  unspool watch --dir /var/tmp/profiles --on io=30% --on nginx.service=150%
  unspool watch --pyroscope http://pyroscope:4040 --metrics 127.0.0.1:9464

Variables, each after OTEL_EXPORTER_OTLP_, OTEL_EXPORTER_OTLP_PROFILES_ or PYROSCOPE_:
  HEADERS             name=value,name=value, for authentication
  CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY    files in PEM form
  PROTOCOL            grpc or http/protobuf [default: by the port]
  TIMEOUT             milliseconds [default: 10 s to connect, and 5 minutes for an answer]
  COMPRESSION         gzip or none [default: gzip]
With --send, the address is in OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT or
PYROSCOPE_SERVER_ADDRESS. OTEL_RESOURCE_ATTRIBUTES and OTEL_SERVICE_NAME add labels. Pyroscope also
has PYROSCOPE_BASIC_AUTH_USER, PYROSCOPE_BASIC_AUTH_PASSWORD and PYROSCOPE_TENANT_ID.";

/// Profile the machine without end, for a store or a folder of the last minutes
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct WatchArgs {
    /// Send to this OpenTelemetry collector, by OTLP: over gRPC for port 4317, and else over HTTP
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    otlp: Option<String>,

    /// Send to this Pyroscope server
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    pyroscope: Option<String>,

    /// Send to the stores that the variables below name, unless a flag names one
    #[arg(long)]
    send: bool,

    /// Give every profile that is sent this label (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,

    /// Keep a capture of each interval here, for report, view and diff; and what a store has yet to take
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub(super) dir: Option<PathBuf>,

    /// Remove captures when they are this old; 0 keeps none
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = age, requires = "dir")]
    pub(super) keep: Duration,

    /// Remove the oldest captures when all would be larger than this
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = room, requires = "dir")]
    pub(super) max_size: u64,

    /// Drop a store's oldest requests when those that wait or are set aside would be larger than this
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = room, requires = "dir")]
    pub(super) max_outbox: u64,

    /// Record in detail when tasks wait for a resource (cpu=40%, memory=10%, io=30%), when a unit is busy
    /// (nginx.service=150%), or on SIGUSR1 (signal) (repeatable)
    #[arg(long, value_name = "CONDITION", value_parser = trigger, requires = "dir")]
    pub(super) on: Vec<Trigger>,

    /// How long such a recording lasts
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration, requires = "on")]
    on_for: Duration,

    /// The least time between two of them
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::duration, requires = "on")]
    pub(super) on_every: Duration,

    /// Serve Prometheus metrics at /metrics of this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "IP:PORT", value_parser = values::address)]
    pub(super) metrics: Option<SocketAddr>,

    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value = "19", value_parser = values::frequency)]
    pub(super) frequency: u32,

    /// How much time each profile covers, from 1s to 1h
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    pub(super) interval: Duration,

    /// Record the time that threads wait too
    #[arg(long, alias = "off-cpu")]
    wall: bool,

    /// Send OTLP the thread and the pid of each sample. Pyroscope makes a series of each thread's name
    #[arg(long)]
    pub(super) threads: bool,

    /// Send lines from large and separate debug files too, such as the C library's, at several times the cost
    #[arg(long, conflicts_with = "no_inlines")]
    pub(super) all_lines: bool,

    /// Send no inlined functions and no lines of native code, and read no DWARF
    #[arg(long, alias = "no-inline")]
    pub(super) no_inlines: bool,

    /// Leave out kernel frames, and the time spent in the kernel
    #[arg(long)]
    no_kernel: bool,

    /// Who opens the perf events
    #[arg(long, value_name = "ROUTE", default_value = "auto")]
    via: Via,
}

/// Whoever means months by `6M` must not lose them to minutes.
fn age(text: &str) -> Result<Duration, String> {
    let mut units = text.split(|it: char| !it.is_alphabetic());
    match units.any(|unit| unit == "M") {
        true => {
            Err("M could be minutes or months; write m for minutes, or days such as 180d".into())
        }
        false => values::duration(text),
    }
}

fn room(text: &str) -> Result<u64, String> {
    Some(values::size(text)?)
        .filter(|&bytes| bytes > 0)
        .ok_or("expected a size above zero; --keep 0 keeps no captures".into())
}

fn trigger(text: &str) -> Result<Trigger, &'static str> {
    Trigger::parse(text, |it| values::percent(it).ok())
}

fn is_key(key: &str) -> bool {
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"._-/".contains(&it);
    key.starts_with(|it: char| it.is_ascii_alphabetic()) && key.bytes().all(is_plain)
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|it| is_key(it.0));
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE, with a key that starts with a letter and has only letters, digits and ._-/")
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|it| !it.is_empty())
}

fn is_disabled(protocol: Protocol) -> bool {
    let is_true = |it: String| it.trim().eq_ignore_ascii_case("true");
    protocol == Protocol::Otlp && variable("OTEL_SDK_DISABLED").is_some_and(is_true)
}

impl WatchArgs {
    pub(super) fn recorder(&self) -> Recorder {
        let recorder = Recorder::everything()
            .frequency(self.frequency)
            .interval(self.interval)
            .wall(self.wall)
            .route(self.via.into());
        if self.no_kernel {
            recorder.kernel_frames(false)
        } else {
            recorder
        }
    }

    /// What makes a detailed recording, given the name of its file.
    pub(super) fn detailed_recorder(&self) -> impl Fn() -> Command + use<> {
        let route = self
            .via
            .to_possible_value()
            .map(|it| format!("--via={}", it.get_name()));
        let flags = Vec::from_iter(
            route
                .into_iter()
                .chain([format!("--duration={}", self.on_for.as_secs_f64())])
                .chain(self.no_kernel.then(|| "--no-kernel".into())),
        );
        move || {
            let mut command = unspool_reader::own_copy("unspool");
            command
                .args(["record", "--all", "--wall", "--quiet"])
                .args(&flags)
                .arg("--output");
            // It has no use for the stores' secrets.
            command
                .env_clear()
                .envs(std::env::vars_os().filter(|it| it.0 == "DBUS_SYSTEM_BUS_ADDRESS"))
                .stdin(Stdio::null())
                .stderr(Stdio::inherit());
            command
        }
    }

    /// Each store with the address of its requests. Variables are inherited by chance, so theirs
    /// count only with `--send`, and only if no flag names one.
    pub(super) fn stores(&self) -> anyhow::Result<Vec<(Protocol, Uri)>> {
        let flags = [
            (Protocol::Otlp, &self.otlp),
            (Protocol::Pyroscope, &self.pyroscope),
        ];
        let by_variables = self.send && self.otlp.is_none() && self.pyroscope.is_none();
        let mut all = Vec::new();
        for (protocol, flag) in flags {
            // clap would quote a password.
            let flag = flag.as_deref().map(parse_url).transpose();
            let flag = flag.map_err(|cause| anyhow!("--{}: {cause}", protocol.name()))?;
            if flag.is_some() || by_variables && !is_disabled(protocol) {
                let url = protocol.url(flag.as_ref()).map_err(anyhow::Error::msg)?;
                all.extend(url.map(|url| (protocol, url)));
            }
        }
        Ok(all)
    }

    /// Whether only `--send` is missing for a store to get the profiles.
    pub(super) fn passes_over_a_store(&self) -> bool {
        let is_named = |it: Protocol| !is_disabled(it) && it.url(None) != Ok(None);
        let is_asked = self.send || self.otlp.is_some() || self.pyroscope.is_some();
        !is_asked && (is_named(Protocol::Otlp) || is_named(Protocol::Pyroscope))
    }

    /// Those of every profile.
    pub(super) fn labels(&self) -> anyhow::Result<Labels> {
        const ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let given = pairs(&variable(ATTRIBUTES).unwrap_or_default());
        let given = given.and_then(|all| match all.iter().position(|it| !is_key(&it.0)) {
            Some(at) => Err(at + 1),
            None => Ok(all),
        });
        let host = uname()?.nodename().to_string_lossy().into();
        let mut all = Labels::from([("host.name".into(), host)]);
        all.extend(given.map_err(|number| {
            anyhow!("item {number} of {ATTRIBUTES} is not KEY=VALUE with a plain key")
        })?);
        all.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
        all.extend(self.label.iter().cloned());
        let bytes: usize = all.iter().map(|(key, value)| key.len() + value.len()).sum();
        ensure!(
            all.len() <= MAX_LABELS && bytes <= MAX_LABEL_BYTES,
            "give at most {MAX_LABELS} labels, of {MAX_LABEL_BYTES} bytes in all"
        );
        Ok(all)
    }
}
