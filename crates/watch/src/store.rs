//! Where a store is and how it is spoken to, as the flags and the environment say.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ureq::Agent;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, ClientCert, PemItem, TlsConfig, parse_pem};

use crate::{Protocol, pairs};

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
/// A store that is stalled will say in the end whether it has a request, and nothing else can.
const USUAL_PATIENCE: Duration = Duration::from_secs(300);
/// A connection that the server has closed meanwhile would swallow a request, so one serves only those in a row.
const MAX_IDLE: Duration = Duration::from_millis(700);
const GRPC_PORT: u16 = 4317;
const GRPC_PATH: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
const OTLP_PATH: &str = "/v1development/profiles";
const PUSH_PATH: &str = "/push.v1.PusherService/Push";

pub(crate) enum Transport {
    Http(Agent),
    /// With the timeouts of a connection and of an answer.
    Grpc(tokio_rustls::TlsConnector, [Duration; 2]),
}

/// A server that takes profiles.
pub struct Store {
    /// What it speaks.
    pub protocol: Protocol,
    pub(crate) url: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) compresses: bool,
    pub(crate) transport: Transport,
    /// What must not get into a log, even if the server sends it back.
    pub(crate) secrets: Vec<String>,
}

/// Checks a store's address. The error does not quote it.
pub fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse::<Uri>().ok();
    let url = url.filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
    let url = url.filter(|it| it.host().is_some_and(|it| !it.is_empty()));
    let url = url.ok_or(
        "expected an address such as http://localhost:4318 or https://profiles.example.com",
    )?;
    match url.authority().is_some_and(|it| it.as_str().contains('@')) || url.query().is_some() {
        true => Err(
            "an address is no place for a password or a query, since others can read a command line: put those into the variable for headers",
        ),
        false => Ok(url),
    }
}

/// The variables of one protocol.
struct Variables(Protocol);

impl Variables {
    /// The most specific one that is set, with its name.
    fn get(&self, option: &str) -> Option<(String, String)> {
        let prefixes: &[_] = match self.0 {
            Protocol::Otlp => &["OTEL_EXPORTER_OTLP_PROFILES_", "OTEL_EXPORTER_OTLP_"],
            Protocol::Pyroscope => &["PYROSCOPE_"],
        };
        let mut names = prefixes.iter().map(|prefix| format!("{prefix}{option}"));
        names.find_map(|name| Some((std::env::var(&name).ok().filter(|it| !it.is_empty())?, name)))
    }

    fn parsed<T>(
        &self,
        option: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let given = self.get(option).map(|(value, name)| {
            parse(&value.trim().to_ascii_lowercase()).ok_or(format!("{name} must be {expected}"))
        });
        given.transpose()
    }

    /// What the PEM file that a variable names holds.
    fn pem<T>(
        &self,
        option: &str,
        what: &str,
        pick: fn(PemItem<'static>) -> Option<T>,
    ) -> Result<Option<Vec<T>>, String> {
        let read = |(path, name): (String, String)| {
            let text = std::fs::read(&path)
                .map_err(|cause| format!("cannot read {path}, which {name} names: {cause}"))?;
            let all = Vec::from_iter(parse_pem(&text).flatten().filter_map(pick));
            (!all.is_empty()).then_some(all).ok_or(format!(
                "{path}, which {name} names, has no {what} in PEM form"
            ))
        };
        self.get(option).map(read).transpose()
    }

    #[allow(
        deprecated,
        reason = "`ring` is the provider that we build; see Cargo.toml"
    )]
    fn tls(&self, is_secure: bool) -> Result<TlsConfig, String> {
        let certificate = |item| match item {
            PemItem::Certificate(it) => Some(it),
            _ => None,
        };
        let key = |item| match item {
            PemItem::PrivateKey(it) => Some(it),
            _ => None,
        };
        let of_system = || {
            let all = is_secure.then(rustls_native_certs::load_native_certs);
            let all = all.map_or_else(Vec::new, |it| it.certs);
            Vec::from_iter(all.iter().map(|it| Certificate::from_der(it).to_owned()))
        };
        let roots = self.pem("CERTIFICATE", "certificate", certificate)?;
        let chain = self.pem("CLIENT_CERTIFICATE", "certificate", certificate)?;
        let keys = self.pem("CLIENT_KEY", "private key", key)?;
        if chain.is_some() != keys.is_some() {
            let remedy =
                "give the variables for both CLIENT_CERTIFICATE and CLIENT_KEY, or neither";
            return Err(remedy.into());
        }
        let own = (chain.zip(keys))
            .map(|(chain, mut keys)| ClientCert::new_with_certs(&chain, keys.remove(0)));
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        Ok(TlsConfig::builder()
            .root_certs(roots.unwrap_or_else(of_system).into())
            .client_cert(own)
            .unversioned_rustls_crypto_provider(provider)
            .build())
    }

    /// The headers, and the secrets among them.
    fn headers(&self) -> Result<(HeaderMap, Vec<String>), String> {
        let (list, name) = self.get("HEADERS").unwrap_or_default();
        let mut all =
            pairs(&list).map_err(|number| format!("item {number} of {name} is not NAME=VALUE"))?;
        let value = |option| {
            Some(
                self.get(option)
                    .filter(|_| self.0 == Protocol::Pyroscope)?
                    .0,
            )
        };
        let password = value("BASIC_AUTH_PASSWORD").unwrap_or_default();
        let login = value("BASIC_AUTH_USER").map(|it| STANDARD.encode(format!("{it}:{password}")));
        all.extend(login.map(|it| ("authorization".into(), format!("Basic {it}"))));
        let last_words = all.iter().filter_map(|it| it.1.split_whitespace().last());
        let mut secrets = Vec::from_iter(last_words.map(str::to_owned));
        secrets.extend(Some(password).filter(|it| !it.is_empty()));
        all.extend(value("TENANT_ID").map(|id| ("x-scope-orgid".into(), id)));
        let header = |(key, value): (String, String)| {
            (HeaderName::try_from(key).ok()).zip(HeaderValue::try_from(value).ok())
        };
        let headers: Option<HeaderMap> = all.into_iter().map(header).collect();
        let store = self.0.name();
        let fault = format!("a header for {store} has a character that HTTP does not allow");
        Ok((headers.ok_or(fault)?, secrets))
    }
}

impl Protocol {
    /// Where its requests go, given the flag's address. A path is added as the protocol has it.
    pub fn url(self, flag: Option<&Uri>) -> Result<Option<Uri>, String> {
        let (option, path) =
            [("ENDPOINT", OTLP_PATH), ("SERVER_ADDRESS", PUSH_PATH)][self as usize];
        let given = flag
            .map(|it| (it.to_string(), String::new()))
            .or_else(|| Variables(self).get(option));
        let whole = |(base, name): (String, String)| {
            let url = parse_url(&base).map_err(|cause| format!("{name}: {cause}"))?;
            let asked = Variables(self).parsed("PROTOCOL", "grpc or http/protobuf", |it| {
                ["http/protobuf", "grpc"]
                    .iter()
                    .position(|&name| name == it)
            })?;
            if self == Self::Otlp && asked.map_or(url.port_u16() == Some(GRPC_PORT), |it| it == 1) {
                return Ok(parse_url(&format!(
                    "{}{GRPC_PATH}",
                    base.strip_suffix(url.path()).unwrap_or(&base)
                ))?);
            }
            let is_whole = name.contains("_PROFILES_") || base.ends_with(path);
            let with_path = format!("{}{path}", base.trim_end_matches('/'));
            Ok(parse_url(if is_whole { &base } else { &with_path })?)
        };
        given.map(whole).transpose()
    }
}

impl Store {
    /// Reads the protocol's variables, and the files that they name.
    pub fn new(protocol: Protocol, url: Uri) -> Result<Self, String> {
        let variables = Variables(protocol);
        let compresses = variables.parsed("COMPRESSION", "gzip or none", |it| {
            ["none", "gzip"].iter().position(|&name| name == it)
        })?;
        let timeout = variables.parsed("TIMEOUT", "a number of milliseconds", |it| {
            it.parse::<u32>().ok()
        })?;
        let timeout =
            timeout.map(|it| Duration::from_millis(if it == 0 { u32::MAX } else { it }.into()));
        let timeouts @ [to_send, to_answer] =
            [USUAL_TIMEOUT, USUAL_PATIENCE].map(|it| timeout.unwrap_or(it));
        let (mut headers, secrets) = variables.headers()?;
        let (tls, proxy) = (
            variables.tls(url.scheme_str() == Some("https"))?,
            unspool_symbolize::proxy_for(&url)?,
        );
        let mut set =
            |name: &'static str, value| headers.insert(name, HeaderValue::from_static(value));
        set("user-agent", concat!("unspool/", env!("CARGO_PKG_VERSION")));
        let transport = match url.path() {
            GRPC_PATH if proxy.is_some() => return Err("gRPC does not go through a proxy: put the collector into no_proxy, or use its port for HTTP, 4318".into()),
            GRPC_PATH => {
                set("content-type", "application/grpc");
                set("te", "trailers");
                // Each message says whether it is compressed.
                set("grpc-encoding", "gzip");
                Transport::Grpc(crate::grpc::connector(&tls).map_err(|it| format!("the client's key cannot be used: {it}"))?, timeouts)
            }
            _ => {
                set("content-type", ["application/x-protobuf", "application/proto"][protocol as usize]);
                let settings = Agent::config_builder().tls_config(tls).proxy(proxy).timeout_resolve(Some(to_send)).timeout_connect(Some(to_send)).timeout_global(Some(to_answer));
                Transport::Http(settings.max_idle_age(MAX_IDLE).max_redirects(0).http_status_as_error(false).build().into())
            }
        };
        Ok(Self {
            protocol,
            url,
            headers,
            compresses: compresses != Some(0),
            transport,
            secrets,
        })
    }
}
