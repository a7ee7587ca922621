//! One call of gRPC, on a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use h2::client::{ResponseFuture, SendRequest};
use percent_encoding::percent_decode_str;
use prost::bytes::Bytes;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use ureq::http::{HeaderMap, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use crate::answer::{Answer, Failure, MAX_ANSWER, is_packed};

/// The settings that HTTP has, for HTTP/2.
pub(crate) fn connector(tls: &TlsConfig) -> anyhow::Result<TlsConnector> {
    let own = |it: &ureq::tls::Certificate<'_>| CertificateDer::from(it.der().to_vec());
    let mut roots = RootCertStore::empty();
    if let RootCerts::Specific(all) = tls.root_certs() {
        roots.add_parsable_certificates(all.iter().map(own));
    }
    let builder = ClientConfig::builder_with_provider(
        tls.unversioned_rustls_crypto_provider()
            .clone()
            .context("TLS has no provider")?,
    );
    let builder = builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut settings = match tls.client_cert() {
        Some(it) => {
            let key = PrivateKeyDer::try_from(it.private_key().der().to_vec())
                .map_err(|it| anyhow!(it))?;
            builder.with_client_auth_cert(it.certs().iter().map(own).collect(), key)?
        }
        None => builder.with_no_client_auth(),
    };
    settings.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(settings).into())
}

/// It returns once the server has answered a ping, so one that hangs or refuses our certificate is sent nothing.
async fn greet(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> anyhow::Result<SendRequest<Bytes>> {
    let (client, mut connection) = h2::client::handshake(stream).await?;
    let (mut pings, running) = (
        connection.ping_pong().context("it has no pings")?,
        tokio::spawn(connection),
    );
    match pings.ping(h2::Ping::opaque()).await {
        Ok(_) => Ok(client.ready().await?),
        Err(cause) => Err(running.await?.err().unwrap_or(cause).into()),
    }
}

async fn connect(url: &Uri, tls: &TlsConnector) -> anyhow::Result<SendRequest<Bytes>> {
    let (host, is_secure) = (
        url.host().unwrap_or_default().trim_matches(['[', ']']),
        url.scheme_str() == Some("https"),
    );
    let stream = TcpStream::connect((
        host,
        url.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
    ))
    .await?;
    stream.set_nodelay(true)?;
    match is_secure {
        true => {
            greet(
                tls.connect(ServerName::try_from(host.to_owned())?, stream)
                    .await?,
            )
            .await
        }
        false => greet(stream).await,
    }
}

/// The status of HTTP that means what one of gRPC does.
fn status(code: &str) -> u16 {
    match code {
        "0" => 200,
        "3" | "9" => 400,
        "16" => 401,
        "7" => 403,
        "5" | "12" => 404,
        // Without a time to come back, RESOURCE_EXHAUSTED is final.
        "8" => 413,
        "14" => 503,
        _ => 500,
    }
}

async fn receive(response: ResponseFuture) -> Result<Answer, h2::Error> {
    let ((head, mut stream), mut body) = (response.await?.into_parts(), Vec::new());
    while let Some(data) = stream
        .data()
        .await
        .filter(|_| body.len() < MAX_ANSWER as usize)
    {
        body.extend(data?);
    }
    let trailers = stream.trailers().await?.unwrap_or(head.headers);
    let text = |name| trailers.get(name)?.to_str().ok();
    let pause = text("grpc-status-details-bin").and_then(crate::otlp::retry_delay);
    let status = match text("grpc-status") {
        Some("8") if pause.is_some() => 429,
        Some(code) => status(code),
        // A proxy has answered, or no server of gRPC.
        None => Some(head.status.as_u16())
            .filter(|&it| it >= 300)
            .unwrap_or(500),
    };
    let words = text("grpc-message").map(|it| percent_decode_str(it).decode_utf8_lossy().into());
    Ok(Answer {
        status,
        pause,
        words,
        body: body.get(5..).unwrap_or_default().into(),
    })
}

/// `timeouts` are for the connection and for the answer.
pub(crate) fn call(
    url: &Uri,
    (tls, headers): (&TlsConnector, &HeaderMap),
    timeouts: [Duration; 2],
    body: &[u8],
) -> Result<Answer, Failure> {
    let mut request = Request::post(url).body(()).map_err(Failure::unsent)?;
    *request.headers_mut() = headers.clone();
    let exchange = async {
        let mut client = timeout(timeouts[0], connect(url, tls))
            .await
            .map_err(Failure::unsent)?
            .map_err(Failure::unsent)?;
        let (response, mut stream) = client
            .send_request(request, false)
            .map_err(Failure::unsent)?;
        let message = [
            &[is_packed(body).into()],
            &(body.len() as u32).to_be_bytes()[..],
            body,
        ]
        .concat();
        stream
            .send_data(message.into(), true)
            .map_err(Failure::unsent)?;
        let is_untouched = |it: &h2::Error| {
            it.is_remote() && (it.is_go_away() || it.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        timeout(timeouts[1], receive(response))
            .await
            .map_err(Failure::unanswered)?
            .map_err(|it| {
                if is_untouched(&it) {
                    Failure::unsent(it)
                } else {
                    Failure::unanswered(it)
                }
            })
    };
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Failure::unsent)?
        .block_on(exchange)
}
