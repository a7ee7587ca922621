//! The little of HTTP that serving metrics or a page takes.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

const MAX_REQUEST: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

/// What a GET asks for.
fn requested_path(stream: &mut TcpStream) -> Option<String> {
    let (mut bytes, mut len, deadline) = (vec![0; MAX_REQUEST], 0, Instant::now() + PATIENCE);
    loop {
        let left = deadline.checked_duration_since(Instant::now())?;
        stream.set_read_timeout(Some(left)).ok()?;
        len += stream.read(&mut bytes[len..]).ok().filter(|&it| it > 0)?;
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..len]).ok()?.is_complete() {
            let path = request.path.filter(|_| request.method == Some("GET"));
            return path.map(str::to_owned);
        }
    }
}

/// Answers each path with a status and a body, without end. Each of the `headers` ends its line.
pub fn serve<Body: AsRef<[u8]>>(
    listener: &TcpListener,
    connections: usize,
    headers: &str,
    answer: impl Fn(&str) -> (String, Body) + Sync,
) {
    let respond = |mut stream: TcpStream| {
        // A browser would take an answer on a spare connection for that to its next request.
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.peek(&mut [0])?;
        let (status, body) = answer(&requested_path(&mut stream).unwrap_or_default());
        let len = body.as_ref().len();
        let headers = format!("Connection: close\r\n{headers}Content-Length: {len}");
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n").as_bytes())?;
        stream.write_all(body.as_ref())
    };
    let work = || (listener.incoming().flatten()).for_each(|it| drop(respond(it)));
    std::thread::scope(|scope| (0..connections).for_each(|_| drop(scope.spawn(work))));
}
