//! One try at sending a request, and what its outcome means by OTLP's rules, which suit Pyroscope too.

use std::io::{self, Read, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::http::{StatusCode, header};
use ureq::{Agent, SendBody};

use crate::answer::{Answer, Failure, MAX_ANSWER, is_packed};
use crate::store::{Store, Transport};
use crate::{Protocol, grpc, otlp};

const MAX_REASON: usize = 300;

unspool_capture::named_enum! {
    /// What became of a request.
    pub enum Delivery {
        /// The store has it.
        Sent = "sent",
        /// The store has some of its profiles.
        PartlyRejected = "partly_rejected",
        /// The store has none of it, and the protocol forbids another try.
        Refused = "refused",
        /// The store may have it, and has not said so.
        Unconfirmed = "unconfirmed",
        /// It had waited longest when there was no more room.
        Overflow = "overflow",
        /// The process ended with no folder to keep it in.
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

    fn over_http(&self, agent: &Agent, body: &[u8]) -> Result<Answer, Failure> {
        let mut request = agent
            .post(&self.url)
            .header(header::CONTENT_LENGTH, body.len());
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if is_packed(body) {
            request = request.header(header::CONTENT_ENCODING, "gzip");
        }
        let mut unsent = body;
        let response = request.send(SendBody::from_reader(&mut unsent));
        let response = response.map_err(|it| {
            if unsent.is_empty() {
                Failure::unanswered(it)
            } else {
                Failure::unsent(it)
            }
        })?;
        let (status, mut body) = (response.status().as_u16(), Vec::new());
        let pause = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|it| retry_after(it.to_str().ok()?));
        let _ = response
            .into_body()
            .into_reader()
            .take(MAX_ANSWER)
            .read_to_end(&mut body);
        Ok(Answer {
            status,
            pause,
            words: None,
            body,
        })
    }

    fn judge(
        &self,
        Answer {
            status,
            pause,
            words,
            body,
        }: Answer,
    ) -> Attempt {
        let is_otlp = self.protocol == Protocol::Otlp;
        if let 200..300 = status {
            return match otlp::rejected(&body).filter(|_| is_otlp) {
                Some((count, why)) => Attempt::Over(
                    Delivery::PartlyRejected,
                    format!("{count} of its profiles: {}", self.quote(&why)),
                ),
                None => Attempt::Over(Delivery::Sent, String::new()),
            };
        }
        let words = words
            .or_else(|| otlp::reason(&body).filter(|_| is_otlp))
            .unwrap_or_else(|| String::from_utf8_lossy(&body).into());
        let hint = match status {
            401 | 403 => "; check the variable for headers",
            404 if is_otlp => {
                "; a collector needs a pipeline for profiles, and --feature-gates=service.profilesSupport"
            }
            300..=399 => "; give the address that it leads to",
            _ => "",
        };
        let name = StatusCode::from_u16(status)
            .ok()
            .and_then(|it| it.canonical_reason())
            .unwrap_or_default();
        let reason = format!("{status} {name} {}", self.quote(&words))
            .trim_end()
            .to_owned()
            + hint;
        match status {
            // One series that Pyroscope has no room for must not hold up the others.
            429 if words.contains("series limit") => Attempt::Over(Delivery::Refused, reason),
            429 | 502 | 503 => Attempt::Again(pause, reason),
            // A server fails, and a gateway gives up, also after the work is done.
            500 | 504.. => Attempt::Over(Delivery::Unconfirmed, reason),
            _ => Attempt::Over(Delivery::Refused, reason),
        }
    }

    pub(crate) fn post(&self, body: &[u8]) -> Attempt {
        let answer = match &self.transport {
            Transport::Http(agent) => self.over_http(agent, body),
            Transport::Grpc(tls, timeouts) => {
                grpc::call(&self.url, (tls, &self.headers), *timeouts, body)
            }
        };
        match answer {
            Ok(answer) => self.judge(answer),
            Err(it) if it.may_have_arrived => {
                Attempt::Over(Delivery::Unconfirmed, self.quote(&it.cause))
            }
            Err(it) => Attempt::Again(None, self.quote(&it.cause)),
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
