//! The labels of a profile's threads, under OpenTelemetry's names.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use unspool_profile::{Profile, printable};

use crate::cgroup::Tenant;

/// Pyroscope refuses a whole request for a value over 2 KiB.
const MAX_VALUE: usize = 1024;

/// Keys and their values.
pub type Labels = BTreeMap<String, String>;

/// Reads `key=value,key=value`, percent-encoded as in the `OTEL_` variables. The error is the
/// number of the first that is no pair, since its text may be a secret.
pub fn pairs(list: &str) -> Result<Vec<(String, String)>, usize> {
    let decode = |it: &str| percent_decode_str(it.trim()).decode_utf8_lossy().into();
    let items = (1..)
        .zip(list.split(','))
        .filter(|it| !it.1.trim().is_empty());
    let pair = |(number, item): (usize, &str)| match item.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((decode(key), decode(value))),
        _ => Err(number),
    };
    items.map(pair).collect()
}

/// What is known beside a profile.
#[derive(Debug, Default)]
pub struct Labeller {
    /// For every series. They take precedence.
    pub fixed: Labels,
    /// The names in the kubelet's `/var/log/containers`: `POD_NAMESPACE_CONTAINER-ID.log`.
    pub container_logs: Vec<String>,
}

impl Labeller {
    /// A container's pod, namespace and name.
    fn in_kubernetes(&self, container: &str) -> Option<[&str; 3]> {
        let (end, mut logs) = (format!("-{container}.log"), self.container_logs.iter());
        let stem = logs.find_map(|it| it.strip_suffix(&end))?;
        Vec::from_iter(stem.splitn(3, '_')).try_into().ok()
    }

    /// Whether a profile has a pod that the logs do not tell of.
    pub fn lacks_a_pod(&self, profile: &Profile) -> bool {
        let owners = profile.threads.iter().map(|it| Tenant::of(&it.cgroup));
        let mut in_pods = owners.filter_map(|it| it.pod.and(it.container));
        in_pods.any(|id| self.in_kubernetes(id).is_none())
    }

    fn labels(&self, process: &str, cgroup: &str) -> Labels {
        let owner = Tenant::of(cgroup);
        let names = owner.container.and_then(|id| self.in_kubernetes(id));
        let of_pod = names.map(|[_, namespace, container]| format!("{namespace}/{container}"));
        // A user's manager, and the engine's own unit, hold many programs.
        let unit = (owner.unit).filter(|it| owner.container.is_none() && !it.starts_with("user@"));
        let service = of_pod.as_deref().or_else(|| unit?.strip_suffix(".service"));
        let found = [
            ("service.name", service.or(Some(process))),
            ("process.executable.name", Some(process)),
            ("systemd.unit", owner.unit),
            ("container.id", owner.container),
            ("k8s.pod.uid", owner.pod.as_deref()),
            ("k8s.pod.name", names.map(|it| it[0])),
            ("k8s.namespace.name", names.map(|it| it[1])),
            ("k8s.container.name", names.map(|it| it[2])),
        ];
        let found = found.into_iter().filter_map(|it| Some((it.0, it.1?)));
        let all = found.chain(self.fixed.iter().map(|(key, value)| (&key[..], &value[..])));
        let fit = |(key, value): (&str, &str)| {
            let mut value = printable(value);
            value.truncate(value.floor_char_boundary(MAX_VALUE));
            (key.to_owned(), value)
        };
        let mut labels = Labels::from_iter(all.map(fit));
        labels.retain(|_, value| !value.is_empty());
        labels
            .entry("service.name".into())
            .or_insert("unknown_service".into());
        labels
    }

    /// Sorts a profile's threads by their labels.
    pub(crate) fn series(&self, profile: &Profile) -> Vec<Series> {
        let mut alike = BTreeMap::<_, Vec<u32>>::new();
        for (number, thread) in (0..).zip(&profile.threads) {
            // A pid in a name would be a series of its own, and so would each of the kernel's workers.
            let process = match &thread.process[..] {
                name if name.starts_with("[pid ") => "[unknown]",
                name if name.starts_with("kworker/") => "kworker",
                name => name,
            };
            let threads = alike.entry((process, &thread.cgroup)).or_default();
            threads.push(number);
        }
        let mut all = BTreeMap::<Labels, Vec<u32>>::new();
        for ((process, cgroup), threads) in alike {
            let labels = self.labels(process, cgroup);
            all.entry(labels).or_default().extend(threads);
        }
        all.values_mut().for_each(|it| it.sort_unstable());
        let series = |(labels, threads)| Series { labels, threads };
        all.into_iter().map(series).collect()
    }
}

/// The threads that share one set of labels.
#[derive(Debug)]
pub(crate) struct Series {
    pub labels: Labels,
    /// Indices into the profile's threads, in order.
    pub threads: Vec<u32>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_list_is_trimmed_and_decoded_and_its_faults_are_counted() {
        let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
        assert_eq!(
            pairs(" a = Basic%20x== ,, b="),
            Ok(vec![pair("a", "Basic x=="), pair("b", "")])
        );
        assert_eq!([pairs("a=1,secret"), pairs("=1")], [Err(2), Err(1)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_encoded_pair_comes_back(key in ".+", value in ".*") {
            let encode = |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
            let list = format!("{}={}", encode(&key), encode(&value));
            prop_assert_eq!(pairs(&list), Ok(vec![(key, value)]));
        }
    }
}
