//! Times a change of path by a steady stream of new connections.

use std::{
    io::{self, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use mooring_netns::Netns;

/// Between connections, and so the resolution.
const PACE: Duration = Duration::from_millis(10);
/// Short of TCP's first retransmission of a SYN.
const AT_ONCE: Duration = Duration::from_millis(900);
const LIMIT: Duration = Duration::from_secs(60);

/// A client, and an HTTP server whose answer is an address that tells the paths apart.
pub struct Stopwatch<'a> {
    pub client: &'a Netns,
    pub server: SocketAddr,
}

/// When things happened around a change. A connection's time is that of its opening.
pub struct Change {
    /// When the change was asked for. It takes effect a little later.
    pub asked: Instant,
    /// The last connection that took the old path.
    pub last_old: Instant,
    /// The first that took another.
    pub first_new: Instant,
}

impl Stopwatch<'_> {
    /// The path that a connection takes now.
    pub fn path(&self) -> Result<IpAddr> {
        self.client.enter(|| ask(self.server))?
    }

    /// Makes `change` once connections take the path `old`, and goes on until one takes another.
    pub fn time(&self, old: IpAddr, change: impl FnOnce() -> Result<()> + Send) -> Result<Change> {
        let answers = Mutex::new(Vec::<(Instant, IpAddr)>::new());
        let seen = || answers.lock().expect("no holder panics");
        let (server, started, mut change) = (self.server, Instant::now(), Some(change));
        let asked = thread::scope(|scope| {
            let mut changing = None;
            while seen().iter().all(|(_, path)| *path == old) {
                ensure!(started.elapsed() < LIMIT, "no connection took another path than {old} in {LIMIT:?}");
                scope.spawn(|| {
                    self.client.enter(|| {
                        let opened = Instant::now();
                        ask(server).map(|path| seen().push((opened, path)))
                    })
                });
                if let Some(change) = change.take_if(|_| !seen().is_empty()) {
                    changing = Some((Instant::now(), scope.spawn(change)));
                }
                thread::sleep(PACE);
            }
            let (asked, thread) = changing.with_context(|| format!("connections had left {old} already"))?;
            thread.join().expect("it does not panic").map(|()| asked)
        })?;
        let opened = |on_old| {
            let matching = seen().clone().into_iter().filter(move |(_, path)| (*path == old) == on_old);
            matching.map(|(opened, _)| opened)
        };
        let first_new = opened(false).min().filter(|first| *first > asked);
        let first_new = first_new.with_context(|| format!("connections left {old} before the change"))?;
        let last_old = opened(true).filter(|opened| *opened < first_new).max().context("none took the old path")?;
        Ok(Change { asked, last_old, first_new })
    }
}

fn ask(server: SocketAddr) -> Result<IpAddr> {
    let mut stream = TcpStream::connect_timeout(&server, AT_ONCE)?;
    stream.set_read_timeout(Some(AT_ONCE))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    Ok(io::read_to_string(stream)?.split_whitespace().last().unwrap_or_default().parse()?)
}
