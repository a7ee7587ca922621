//! One try at sending a request, and what its outcome means by OTLP's rules, which suit Pyroscope too.

use std::io::{self, Read, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::SendBody;
use ureq::http::header;

use crate::store::Store;
use crate::{Protocol, otlp};

const MAX_ANSWER: u64 = 64 << 10;
const MAX_REASON: usize = 300;

unspool_capture::named_enum! {
    /// What became of a request.
    pub enum Delivery {
        /// The store has it.
        Sent = "sent",
        /// The store has some of its profiles.
        PartlyRejected = "partly_rejected",
        /// The store will not have it.
        Refused = "refused",
        /// It went out whole, and no answer came.
        Unconfirmed = "unconfirmed",
        /// It had waited longest when there was no more room.
        Overflow = "overflow",
        /// It had waited too long, or the process ended with no folder to keep it in.
        Expired = "expired",
    }
}

pub(crate) enum Attempt {
    /// With the reason, unless it was taken.
    Over(Delivery, String),
    /// The store does not have it. It may have said when to come back.
    Again(Option<Duration>, String),
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let date = || DateTimeParser::new().parse_timestamp(text).ok();
    let until = || date()?.duration_since(Timestamp::now()).try_into().ok();
    let seconds = text.trim().parse().ok();
    seconds.map(Duration::from_secs).or_else(until)
}

impl Store {
    /// A body as it is kept and sent.
    pub(crate) fn pack(&self, body: Vec<u8>) -> io::Result<Vec<u8>> {
        if !self.compresses {
            return Ok(body);
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        encoder.finish()
    }

    /// The server's words, fit for a log.
    fn quote(&self, words: &str) -> String {
        let mut words = self.secrets.iter().fold(words.to_owned(), |words, secret| {
            words.replace(secret, "[secret]")
        });
        words.truncate(words.floor_char_boundary(MAX_REASON));
        unspool_profile::printable(words.trim())
    }

    pub(crate) fn post(&self, body: &[u8]) -> Attempt {
        let mut request = (self.agent.post(&self.url)).header(header::CONTENT_LENGTH, body.len());
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        // One that is left from an earlier run may have been packed by other settings.
        if body.starts_with(b"\x1f\x8b") {
            request = request.header(header::CONTENT_ENCODING, "gzip");
        }
        let mut unsent = body;
        let response = match request.send(SendBody::from_reader(&mut unsent)) {
            Ok(response) => response,
            Err(cause) if unsent.is_empty() => {
                return Attempt::Over(Delivery::Unconfirmed, self.quote(&cause.to_string()));
            }
            Err(cause) => return Attempt::Again(None, self.quote(&cause.to_string())),
        };
        let (status, mut answer) = (response.status(), Vec::new());
        let pause = response.headers().get(header::RETRY_AFTER);
        let pause = pause.and_then(|it| retry_after(it.to_str().ok()?));
        let body = response.into_body().into_reader();
        let _ = body.take(MAX_ANSWER).read_to_end(&mut answer);
        let is_otlp = self.protocol == Protocol::Otlp;
        if status.is_success() {
            return match otlp::rejected(&answer).filter(|_| is_otlp) {
                Some((count, why)) => Attempt::Over(
                    Delivery::PartlyRejected,
                    format!("{count} of its profiles: {}", self.quote(&why)),
                ),
                None => Attempt::Over(Delivery::Sent, String::new()),
            };
        }
        let words = otlp::reason(&answer)
            .filter(|_| is_otlp)
            .unwrap_or_else(|| String::from_utf8_lossy(&answer).into());
        let hint = match status.as_u16() {
            401 | 403 => "; check the variable for headers",
            404 if is_otlp => {
                "; a collector needs a pipeline for profiles, and --feature-gates=service.profilesSupport"
            }
            300..=399 => "; give the address that it leads to",
            _ => "",
        };
        let reason = format!("{status} {}", self.quote(&words));
        let reason = reason.trim_end().to_owned() + hint;
        match status.as_u16() {
            429 | 502 | 503 | 504 => Attempt::Again(pause, reason),
            _ => Attempt::Over(Delivery::Refused, reason),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_in_seconds_or_until_a_date() {
        assert_eq!(retry_after("7"), Some(Duration::from_secs(7)));
        assert!(retry_after("Fri, 31 Dec 2100 23:59:59 GMT") > Some(Duration::from_secs(1 << 30)));
        assert_eq!(
            [
                retry_after("Fri, 31 Dec 1999 23:59:59 GMT"),
                retry_after("soon")
            ],
            [None; 2]
        );
    }
}
