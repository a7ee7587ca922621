//! The little of HTTP that serving metrics or a page takes.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const MAX_REQUEST: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

/// What a GET asks for.
pub fn requested_path(stream: &mut TcpStream) -> Option<String> {
    let (mut bytes, mut len, deadline) = (vec![0; MAX_REQUEST], 0, Instant::now() + PATIENCE);
    loop {
        stream
            .set_read_timeout(Some(deadline.checked_duration_since(Instant::now())?))
            .ok()?;
        len += stream.read(&mut bytes[len..]).ok().filter(|&it| it > 0)?;
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..len]).ok()?.is_complete() {
            return request
                .path
                .filter(|_| request.method == Some("GET"))
                .map(str::to_owned);
        }
    }
}

/// Sends a whole answer. Each of the `headers` ends its line.
pub fn respond(mut stream: TcpStream, status: &str, headers: &str, body: &[u8]) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let headers = format!(
        "Connection: close\r\n{headers}Content-Length: {}",
        body.len()
    );
    stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n").as_bytes())?;
    stream.write_all(body)
}
