//! The variables and files of `debuginfod-client-config(7)`.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use ureq::http::{HeaderMap, HeaderName};

/// How long a server may stay silent, in seconds.
const DEFAULT_TIMEOUT: i64 = 30;
const DEFAULT_MAX_SIZE: u64 = 8 << 30;
const DEFAULT_RETRIES: i64 = 2;
const MAX_RETRIES: i64 = 100;
const MAX_HEADERS: usize = 1000;
/// How long an empty file in the cache stands for "no server has it", in seconds.
const DEFAULT_MISS_LIFETIME: u64 = 600;

pub struct ServerSettings {
    pub servers: Vec<String>,
    pub cache: PathBuf,
    /// For silence, and for a whole download.
    pub timeout: Duration,
    pub max_time: Duration,
    pub max_size: u64,
    pub retries: u32,
    pub miss_lifetime: Duration,
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(name: &str) -> Option<i64> {
    variable(name)?.trim().parse().ok()
}

/// Zero or less is no limit.
fn limit(seconds: i64) -> Duration {
    match seconds {
        1.. => Duration::from_secs(seconds.unsigned_abs()),
        _ => Duration::MAX,
    }
}

impl ServerSettings {
    /// None unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Option<Self> {
        let urls = variable("DEBUGINFOD_URLS")?;
        // Words such as `ima:enforcing` are policies, not servers.
        let words = urls.split_whitespace().filter(|it| !it.starts_with("ima:"));
        let servers = Vec::from_iter(words.map(with_scheme));
        let cache = cache_folder().filter(|_| !servers.is_empty())?;
        let miss_lifetime = fs::read_to_string(cache.join("cache_miss_s")).unwrap_or_default();
        let miss_lifetime = miss_lifetime.trim().parse();
        let max_size = number("DEBUGINFOD_MAXSIZE").filter(|&it| it > 0);
        let retries = number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(DEFAULT_RETRIES);
        Some(Self {
            servers,
            cache,
            timeout: limit(number("DEBUGINFOD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT)),
            max_time: limit(number("DEBUGINFOD_MAXTIME").unwrap_or(0)),
            max_size: max_size.map_or(DEFAULT_MAX_SIZE, i64::unsigned_abs),
            retries: retries.clamp(0, MAX_RETRIES) as u32,
            miss_lifetime: Duration::from_secs(miss_lifetime.unwrap_or(DEFAULT_MISS_LIFETIME)),
        })
    }
}

fn with_scheme(url: &str) -> String {
    let scheme = if url.contains("://") { "" } else { "http://" };
    format!("{scheme}{}", url.trim_end_matches('/'))
}

/// The `Name: value` lines of `DEBUGINFOD_HEADERS_FILE`. As in elfutils, other lines are skipped.
pub fn headers() -> Result<HeaderMap, String> {
    let Some(path) = path_in("DEBUGINFOD_HEADERS_FILE") else {
        return Ok(HeaderMap::new());
    };
    let text = fs::read_to_string(&path)
        .map_err(|cause| format!("DEBUGINFOD_HEADERS_FILE {path:?}: {cause}"))?;
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.parse::<HeaderName>().ok()?, value.trim().parse().ok()?))
    };
    Ok(text.lines().filter_map(header).take(MAX_HEADERS).collect())
}

fn path_in(variable: &str) -> Option<PathBuf> {
    Some(env::var_os(variable).filter(|it| !it.is_empty())?.into())
}

fn cache_folder() -> Option<PathBuf> {
    let old = || Some(env::home_dir()?.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
    let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let usual = || Some(caches()?.join("debuginfod_client"));
    path_in("DEBUGINFOD_CACHE_PATH").or_else(old).or_else(usual)
}
