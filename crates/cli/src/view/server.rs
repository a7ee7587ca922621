//! Serves one finished page on the loopback address, to whoever knows its token.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use unspool_watch::http::{requested_path, respond};

/// Browsers open spare connections and leave them idle.
const MAX_CONNECTIONS: usize = 16;
const HEADERS: &str = "Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\nX-Content-Type-Options: nosniff\r\nX-Frame-Options: DENY\r\n";

pub struct Server {
    listener: TcpListener,
    port: u16,
    token: String,
    /// Every user can read a browser's command line, so what stands there works only once.
    single_use: String,
    is_used: AtomicBool,
}

fn token() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(format!("/{:032x}", u128::from_ne_bytes(bytes)))
}

/// Takes the same time wherever they differ.
fn is_same(a: &str, b: &str) -> bool {
    a.len() == b.len()
        && a.bytes()
            .zip(b.bytes())
            .fold(0, |sum, (a, b)| sum | (a ^ b))
            == 0
}

impl Server {
    pub fn bind(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            token: token()?,
            single_use: token()?,
            is_used: false.into(),
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.token)
    }

    pub fn single_use_address(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.single_use)
    }

    fn answer(&self, mut stream: TcpStream, page: &[u8]) -> io::Result<()> {
        let path = requested_path(&mut stream).unwrap_or_default();
        let (status, body): (String, _) = if is_same(&path, &self.token) {
            (
                "200 OK\r\nContent-Type: text/html; charset=utf-8".into(),
                page,
            )
        } else if is_same(&path, &self.single_use) && !self.is_used.swap(true, Ordering::Relaxed) {
            (
                format!("303 See Other\r\nLocation: {}", self.token),
                &[][..],
            )
        } else {
            (
                "404 Not Found\r\nContent-Type: text/plain".into(),
                &b"Open the whole address that `unspool view` has printed.\n"[..],
            )
        };
        respond(stream, &status, HEADERS, body)
    }

    /// Goes on until the process is ended.
    pub fn serve(&self, page: &File) -> io::Result<()> {
        let mut bytes = vec![0; page.metadata()?.len() as usize];
        page.read_exact_at(&mut bytes, 0)?;
        let work = || {
            self.listener
                .incoming()
                .flatten()
                .for_each(|stream| drop(self.answer(stream, &bytes)))
        };
        std::thread::scope(|scope| (0..MAX_CONNECTIONS).for_each(|_| drop(scope.spawn(work))));
        Ok(())
    }
}
