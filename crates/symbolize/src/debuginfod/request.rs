//! One HTTP request, with its redirections.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, LazyLock};

use ureq::Agent;
use ureq::http::{Response, Uri, header};
use ureq::tls::{Certificate, TlsConfig};

use super::{proxy, settings};

const MAX_REDIRECTIONS: usize = 10;

/// What comes of a request.
pub enum Received {
    /// Any answer but the file.
    Status(u16),
    Length(Option<u64>),
    Bytes(Vec<u8>),
    End,
}

/// Trusts the system's certificates, since companies run servers under their own authority.
#[allow(
    deprecated,
    reason = "debug files need no post-quantum secrecy; see Cargo.toml"
)]
static TLS: LazyLock<TlsConfig> = LazyLock::new(|| {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|it| Certificate::from_der(it).to_owned());
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder()
        .root_certs(roots.into())
        .unversioned_rustls_crypto_provider(provider)
        .build()
});

/// It runs on a thread of its own, which gives every step one time-out, from the name lookup to
/// each piece of the body.
pub fn start(url: String) -> io::Result<Receiver<io::Result<Received>>> {
    let (sender, pieces) = sync_channel(4);
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = relay(&url, &sender) {
            let _ = sender.send(Err(error));
        }
    })?;
    Ok(pieces)
}

/// Each redirection may take another proxy, and the user's headers are for the first server only.
fn get(url: &str) -> Result<Response<ureq::Body>, Box<dyn std::error::Error + Send + Sync>> {
    let first: Uri = url.parse()?;
    let mut url = first.clone();
    for _ in 0..=MAX_REDIRECTIONS {
        let settings = Agent::config_builder()
            .tls_config(TLS.clone())
            .user_agent(concat!("unspool/", env!("CARGO_PKG_VERSION")))
            .proxy(proxy::for_url(&url, settings::variable)?)
            .max_redirects(0)
            .http_status_as_error(false);
        let mut request = Agent::from(settings.build()).get(&url);
        if (url.scheme(), url.host(), url.port_u16())
            == (first.scheme(), first.host(), first.port_u16())
        {
            for (name, value) in &settings::headers()? {
                request = request.header(name, value);
            }
        }
        let response = request.call()?;
        let location = response.headers().get(header::LOCATION);
        let Some(location) = location.filter(|_| response.status().is_redirection()) else {
            return Ok(response);
        };
        let mut parts = location.to_str()?.parse::<Uri>()?.into_parts();
        if parts.scheme.is_none() {
            (parts.scheme, parts.authority) = (url.scheme().cloned(), url.authority().cloned());
        }
        url = Uri::from_parts(parts)?;
    }
    Err("too many redirections".into())
}

fn relay(url: &str, out: &SyncSender<io::Result<Received>>) -> io::Result<()> {
    let send = |piece| out.send(Ok(piece)).or(Err(io::Error::other("given up")));
    let response = get(url).map_err(io::Error::other)?;
    if response.status() != 200 {
        return send(Received::Status(response.status().as_u16()));
    }
    send(Received::Length(response.body().content_length()))?;
    let mut body = response.into_body().into_reader();
    let mut buffer = vec![0; 128 << 10];
    loop {
        match body.read(&mut buffer)? {
            0 => return send(Received::End),
            len => send(Received::Bytes(buffer[..len].to_vec()))?,
        }
    }
}
