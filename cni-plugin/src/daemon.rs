//! One exchange with the daemon.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use mooring_cni::{MAX_LINE, Request, Response, SOCKET};

/// Sends `request` and waits up to `timeout` for the answer.
pub fn ask(state_dir: &Path, request: &Request, timeout: Duration) -> io::Result<Response> {
    let mut stream = UnixStream::connect(state_dir.join(SOCKET))?;
    stream.set_write_timeout(Some(timeout))?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    let mut line = String::new();
    if BufReader::new(stream.take(MAX_LINE)).read_line(&mut line)? == 0 {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    Ok(serde_json::from_str(&line)?)
}
