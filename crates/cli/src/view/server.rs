//! Serves one finished page on the loopback address, to whoever knows its token.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering};

use unspool_watch::{http, random_id};

/// Browsers open spare connections and leave them idle.
const MAX_CONNECTIONS: usize = 16;
const HEADERS: &str = "Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\nX-Content-Type-Options: nosniff\r\nX-Frame-Options: DENY\r\n";
const PAGE: &str = "200 OK\r\nContent-Type: text/html; charset=utf-8";
const NO_PAGE: &str = "404 Not Found\r\nContent-Type: text/plain";
const ADVICE: &[u8] = b"Open the whole address that `unspool view` has printed.\n";

pub struct PageServer {
    listener: TcpListener,
    pub port: u16,
    pub token: String,
    /// Every user can read a browser's command line, so what stands there works only once.
    pub single_use: String,
}

fn token() -> io::Result<String> {
    Ok(format!("/{:032x}", u128::from_ne_bytes(random_id()?)))
}

/// Takes the same time wherever they differ.
fn is_same(a: &str, b: &str) -> bool {
    let differences = a.bytes().zip(b.bytes()).map(|(a, b)| a ^ b);
    a.len() == b.len() && differences.fold(0, |sum, it| sum | it) == 0
}

impl PageServer {
    pub fn bind(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            token: token()?,
            single_use: token()?,
        })
    }

    /// Goes on until the process is ended.
    pub fn serve(&self, page: &[u8]) {
        let is_used = AtomicBool::new(false);
        http::serve(&self.listener, MAX_CONNECTIONS, HEADERS, |path| {
            if is_same(path, &self.token) {
                (PAGE.into(), page)
            } else if is_same(path, &self.single_use) && !is_used.swap(true, Ordering::Relaxed) {
                (format!("303 See Other\r\nLocation: {}", self.token), &[])
            } else {
                (NO_PAGE.into(), ADVICE)
            }
        })
    }
}
