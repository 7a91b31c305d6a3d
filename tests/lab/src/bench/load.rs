//! Traffic between two network namespaces, made with ordinary sockets and counted where it arrives.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use mooring_netns::Netns;
use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};
use socket2::SockRef;

use crate::{net, wait_for};

/// Of each figure. Its median is reported.
pub const ROUNDS: usize = 5;
/// Long enough for TCP to find its pace.
const WARM_UP: Duration = Duration::from_millis(200);
const WINDOW: Duration = Duration::from_secs(1);
/// How soon a waiting server notices the end. A round trip that is lost counts as this long.
const TIMEOUT: Duration = Duration::from_millis(200);
/// iperf3's size for a write.
const CHUNK: usize = 128 << 10;
const DATAGRAM: usize = 64;

/// Where traffic starts and ends.
pub struct Load<'a> {
    pub client: &'a Netns,
    pub server: &'a Netns,
    /// The server's.
    pub address: Ipv4Addr,
}

/// One step of a thread, which returns how much it adds to the count.
type Step<'a> = Box<dyn FnMut() -> io::Result<usize> + Send + 'a>;

impl Load<'_> {
    /// Returns once a connection gets through.
    pub fn wait(&self) -> Result<()> {
        let listener = self.listen()?;
        wait_for("a first connection", 20, || self.connect(&listener)).map(drop)
    }

    /// Gbit/s of TCP payload, over so many streams.
    pub fn throughput(&self, streams: usize) -> Result<f64> {
        Ok(rate(self.streams(streams)?)? * 8.0 / 1e9)
    }

    /// Thousands of small datagrams that arrive each second, from one thread that sends all that it can.
    pub fn packets(&self) -> Result<f64> {
        let (near, far) = self.datagram_sockets()?;
        // So that the receiving thread loses none while it waits for a core.
        setsockopt(&far, RcvBufForce, &(8 << 20))?;
        let send = || near.send(&[0; DATAGRAM]).map(|_| 0);
        let receive = || far.recv(&mut [0; DATAGRAM]).map(|_| 1);
        Ok(rate(vec![Box::new(send), Box::new(receive)])? / 1e3)
    }

    /// Round trips of a small datagram in microseconds, a millisecond apart, beside so many TCP streams.
    pub fn round_trips(&self, streams: usize) -> Result<Vec<f64>> {
        let (near, far) = self.datagram_sockets()?;
        let mut steps = self.streams(streams)?;
        steps.push(Box::new(|| {
            let mut datagram = [0; DATAGRAM];
            far.recv_from(&mut datagram).and_then(|(_, from)| far.send_to(&datagram, from))
        }));
        during(steps, |_| {
            let (started, mut times) = (Instant::now(), Vec::new());
            while started.elapsed() < WINDOW / 2 {
                let (sent, question, mut answer) = (Instant::now(), [times.len() as u8; DATAGRAM], [0; DATAGRAM]);
                near.send(&question)?;
                while near.recv(&mut answer).is_ok() && answer != question {}
                times.push(sent.elapsed().as_secs_f64() * 1e6);
                thread::sleep(Duration::from_millis(1));
            }
            Ok(times)
        })
    }

    /// Thousands of connections a second that so many callers open, use for a byte each way, and close.
    pub fn connections(&self, callers: usize) -> Result<f64> {
        let listener = self.listen()?;
        SockRef::from(&listener).set_read_timeout(Some(TIMEOUT))?;
        let address = listener.local_addr()?;
        let call = || {
            let mut stream = TcpStream::connect_timeout(&address, net::PATIENCE)?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            // With a reset, or closed connections would use up the ports within seconds.
            SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
            stream.write_all(&[0]).and_then(|()| stream.read(&mut [0]))
        };
        let answer = || {
            let (mut stream, _) = listener.accept()?;
            // The caller tells what went wrong.
            drop(stream.read_exact(&mut [0]).and_then(|()| stream.write_all(&[0])));
            Ok(0)
        };
        let steps = (0..callers).flat_map(|_| [Box::new(call) as Step, Box::new(answer)]).collect();
        Ok(self.client.enter(|| rate(steps))?? / 1e3)
    }

    fn listen(&self) -> Result<TcpListener> {
        Ok(self.server.enter(|| TcpListener::bind((self.address, 0)))??)
    }

    fn connect(&self, listener: &TcpListener) -> Result<TcpStream> {
        Ok(self.client.enter(|| TcpStream::connect_timeout(&listener.local_addr()?, net::PATIENCE))??)
    }

    fn streams<'a>(&self, count: usize) -> Result<Vec<Step<'a>>> {
        let (listener, mut steps) = (self.listen()?, Vec::<Step>::new());
        for _ in 0..count {
            let (mut near, mut far) = (self.connect(&listener)?, listener.accept()?.0);
            near.set_write_timeout(Some(TIMEOUT))?;
            far.set_read_timeout(Some(TIMEOUT))?;
            // Nothing of one round is left to send in the next.
            SockRef::from(&near).set_linger(Some(Duration::ZERO))?;
            let (chunk, mut buffer) = (vec![1; CHUNK], vec![0; CHUNK]);
            steps.push(Box::new(move || near.write(&chunk).map(|_| 0)));
            steps.push(Box::new(move || far.read(&mut buffer)));
        }
        Ok(steps)
    }

    fn datagram_sockets(&self) -> Result<(UdpSocket, UdpSocket)> {
        let near = self.client.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))??;
        let far = self.server.enter(|| UdpSocket::bind((self.address, 0)))??;
        near.connect(far.local_addr()?)?;
        near.set_read_timeout(Some(TIMEOUT))?;
        far.set_read_timeout(Some(TIMEOUT))?;
        Ok((near, far))
    }
}

/// By how much the count grows each second.
fn rate(steps: Vec<Step>) -> Result<f64> {
    during(steps, |count| {
        let (started, before) = (Instant::now(), count.load(Relaxed));
        thread::sleep(WINDOW);
        let grown = count.load(Relaxed) - before;
        ensure!(grown > 0, "nothing got through in {WINDOW:?}");
        Ok(grown as f64 / started.elapsed().as_secs_f64())
    })
}

/// Repeats each step on a thread of its own, through a warm-up and then for as long as `observe` takes.
fn during<T>(steps: Vec<Step>, observe: impl FnOnce(&AtomicU64) -> Result<T>) -> Result<T> {
    let (count, ended) = (&AtomicU64::new(0), &AtomicBool::new(false));
    let repeat = |mut step: Step| {
        while !ended.load(Relaxed) {
            match step() {
                Ok(0) => {}
                Ok(amount) => _ = count.fetch_add(amount as u64, Relaxed),
                Err(error) if error.kind() == ErrorKind::WouldBlock || ended.load(Relaxed) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = steps.into_iter().map(|step| scope.spawn(move || repeat(step))).collect();
        thread::sleep(WARM_UP);
        let observed = observe(count);
        ended.store(true, Relaxed);
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))?;
        observed
    })
}
