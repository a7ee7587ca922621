//! A request of Pyroscope's `push.v1`: a pprof profile for each series.

use std::io;

use prost::Message;
use unspool_profile::Profile;

use crate::labels::{Labels, Series};
use crate::stamps::random_id;

#[derive(Message)]
struct Push {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawSeries>,
}

#[derive(Message)]
struct RawSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    profiles: Vec<RawProfile>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawProfile {
    #[prost(bytes = "vec", tag = "1")]
    pprof: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}

/// Older servers take only Prometheus's names, so `service.name` becomes `service_name`.
fn labels(labels: &Labels) -> Vec<LabelPair> {
    let plain = |key: &str| key.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let all = labels.iter().map(|it| (plain(it.0), it.1.clone()));
    let all = Labels::from_iter(all.chain([("__name__".into(), "process_cpu".into())]));
    Vec::from_iter(
        all.into_iter()
            .map(|(name, value)| LabelPair { name, value }),
    )
}

fn uuid() -> io::Result<String> {
    const VERSION_AND_VARIANT: (u128, u128) = (0xf000_c000 << 48, 0x4000_8000 << 48);
    let bits = u128::from_ne_bytes(random_id()?) & !VERSION_AND_VARIANT.0;
    let digits = format!("{:032x}", bits | VERSION_AND_VARIANT.1);
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32];
    Ok(groups.map(|it| &digits[it]).join("-"))
}

pub(crate) fn encode(profile: &Profile, all: &[Series]) -> io::Result<Vec<u8>> {
    let raw = |series: &Series| {
        let pprof = profile.bare_pprof(|thread| series.threads.binary_search(&thread).is_ok())?;
        Ok(RawSeries {
            labels: labels(&series.labels),
            profiles: vec![RawProfile { pprof, id: uuid()? }],
        })
    };
    let series = all.iter().map(raw).collect::<io::Result<_>>()?;
    Ok(Push { series }.encode_to_vec())
}
