//! Which proxy a URL takes, by curl's rules. `ureq`'s own take any variable for any scheme.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

/// A proxy that is named but cannot be used is an error, so that none is bypassed.
pub fn for_url(
    url: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, String> {
    let first =
        |names: &[&'static str]| names.iter().find_map(|&name| Some((name, variable(name)?)));
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    if first(&["no_proxy", "NO_PROXY"]).is_some_and(|(_, list)| is_exempt(host, &list)) {
        return Ok(None);
    }
    // A web server sets `HTTP_PROXY` from a request's header, so only the lower case counts.
    let named = match url.scheme_str() {
        Some("https") => first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
        _ => first(&["http_proxy", "all_proxy", "ALL_PROXY"]),
    };
    let parse = |(name, value): (_, String)| {
        Proxy::new(&value).map_err(|_| format!("{name} is not a proxy that can be used"))
    };
    named.map(parse).transpose()
}

fn is_exempt(host: &str, list: &str) -> bool {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let covers = |entry: &str| match host.parse::<IpAddr>() {
        Ok(address) => {
            entry.parse() == Ok(address)
                || entry.parse().is_ok_and(|it: IpNet| it.contains(&address))
        }
        Err(_) => {
            let rest = host.strip_suffix(&entry.trim_matches('.').to_ascii_lowercase());
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    };
    list.trim() == "*" || list.split([',', ' ', '\t']).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn curls_rules() {
        for (url, variables, proxy) in [
            ("http://a.test", "https_proxy=s HTTP_PROXY=h", None),
            ("https://a.test", "http_proxy=h", None),
            ("http://a.test", "http_proxy=h all_proxy=all", Some("h")),
            ("https://a.test", "HTTPS_PROXY=s all_proxy=all", Some("s")),
            (
                "https://a.test",
                "http_proxy=h ALL_PROXY=socks5h://all",
                Some("all"),
            ),
            ("http://x.A.test.", "http_proxy=h no_proxy=b,a.test", None),
            ("http://a.test", "http_proxy=h NO_PROXY=.a.test", None),
            ("http://xa.test", "http_proxy=h no_proxy=a.test,", Some("h")),
            ("http://10.1.2.3", "http_proxy=h no_proxy=10.0.0.0/8", None),
            ("http://10.1.2.3", "http_proxy=h no_proxy=2.3", Some("h")),
            ("http://[::1]:80", "http_proxy=h no_proxy=::1", None),
            ("http://a.test", "http_proxy=h no_proxy=*", None),
        ] {
            let variable = |name: &str| {
                let mut all = variables.split(' ');
                all.find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
            };
            let found = for_url(&url.parse().unwrap(), variable).unwrap();
            assert_eq!(found.as_ref().map(Proxy::host), proxy, "{url} {variables}");
        }
        let odd = |name: &str| (name == "all_proxy").then(|| "gopher://x".into());
        assert!(for_url(&"http://a.test".parse().unwrap(), odd).is_err());
    }
}
