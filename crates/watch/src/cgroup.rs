//! What a cgroup's path says, by the habits of systemd, the container engines and the kubelet.

/// Whose a cgroup is.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Tenant<'a> {
    pub unit: Option<&'a str>,
    pub container: Option<&'a str>,
    pub pod: Option<String>,
}

/// `ID`, or `ENGINE-ID` with or without `.scope`. An engine's monitor is outside the container.
fn container(part: &str) -> Option<&str> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    (id.len() == 64 && id.bytes().all(|it| it.is_ascii_hexdigit()) && !part.contains("conmon"))
        .then_some(id)
}

/// `podUID`, or `kubepods-CLASS-podUID.slice` with underscores. A static pod's has no dashes.
fn pod(part: &str) -> Option<String> {
    let (_, uid) = part.split(".slice").next()?.rsplit_once("pod")?;
    let is_uid = matches!(uid.len(), 32 | 36)
        && uid
            .bytes()
            .all(|it| it.is_ascii_hexdigit() || b"-_".contains(&it));
    is_uid.then(|| uid.replace('_', "-"))
}

impl<'a> Tenant<'a> {
    /// A container may name the cgroups below its own as it likes, so nothing there counts.
    pub fn of(path: &'a str) -> Self {
        let mut owner = Self::default();
        for part in path.split('/') {
            owner.pod = owner.pod.take().or_else(|| pod(part));
            if part.ends_with(".service") || part.ends_with(".scope") {
                owner.unit = Some(part);
            }
            owner.container = container(part);
            if owner.container.is_some() {
                break;
            }
        }
        owner
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_engines_paths_are_read() {
        let (id, uid) = ("0f".repeat(32), "12345678-9abc-def0-1234-56789abcdef0");
        let fill = |text: &str| {
            text.replace("UID_", &uid.replace('-', "_"))
                .replace("UID", uid)
                .replace("ID", &id)
        };
        for (path, unit, has_container, has_pod) in [
            ("/", "", false, false),
            ("/system.slice/nginx.service", "nginx.service", false, false),
            (
                "/user.slice/user-1.slice/user@1.service/app.slice/a.scope/b",
                "a.scope",
                false,
                false,
            ),
            ("/docker/ID", "", true, false),
            (
                "/system.slice/docker-ID.scope/init.scope",
                "docker-ID.scope",
                true,
                false,
            ),
            (
                "/machine.slice/libpod-conmon-ID.scope",
                "libpod-conmon-ID.scope",
                false,
                false,
            ),
            ("/kubepods/burstable/podUID/ID", "", true, true),
            (
                "/kubepods.slice/kubepods-podUID_.slice/cri-containerd-ID.scope",
                "cri-containerd-ID.scope",
                true,
                true,
            ),
            (
                "/system.slice/containerd.service/kubepods-podUID_.slice:cri-containerd:ID",
                "containerd.service",
                true,
                true,
            ),
        ] {
            let (path, unit) = (fill(path), fill(unit));
            let expected = Tenant {
                unit: Some(&*unit).filter(|it| !it.is_empty()),
                container: has_container.then_some(&id),
                pod: has_pod.then(|| uid.into()),
            };
            assert_eq!(Tenant::of(&path), expected, "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_container_cannot_pass_for_anything_else(below in "(/(pod|docker-)?([0-9a-f]{32}){0,2}[é.:-]?(.service|.scope|.slice)?){0,6}") {
            let own = format!("/system.slice/docker-{}.scope", "a".repeat(64));
            let inner = format!("{own}{below}");
            prop_assert_eq!(Tenant::of(&inner), Tenant::of(&own));
            prop_assert!(Tenant::of(&below).container.is_none_or(|it| it.len() == 64));
        }
    }
}
