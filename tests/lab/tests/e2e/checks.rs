//! Ways to judge a pod's traffic by what `internet` saw.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use mooring_lab::{
    Gateway, Pod,
    addresses::{HTTP_PORT, INTERNET},
    condition, net, wait_for,
};
use mooring_netns::Netns;
use socket2::SockRef;

use crate::{background::Background, harness::Test};

/// Long enough for an answer that is on its way.
pub const MOMENT: Duration = Duration::from_millis(500);
/// The prefix of a command that runs in a worker's router namespace.
pub const IN_ROUTER: &str = "nsenter --net=/run/mooring/netns/router";
/// The prefix of a command that runs in a gateway node's NAT namespace.
pub const IN_NAT: &str = "nsenter --net=/run/mooring/netns/nat";

/// A pod that starts a TCP and a UDP flow to `internet` every few milliseconds, so that no gap goes unused.
pub struct Chatter {
    port: u16,
    talk: Background<()>,
}

impl Chatter {
    /// Starts, and waits until the first flow has arrived.
    pub fn start(t: &Test, pod: &Pod) -> Result<Self> {
        let port = t.port();
        let talk = Background::start(pod, Duration::from_millis(10), move |again| {
            while again() {
                drop(datagram(port));
                drop(TcpStream::connect_timeout(&(INTERNET, port).into(), Duration::from_millis(5)));
            }
            Ok(())
        })?;
        t.flows_to(port).map(|_| Self { port, talk })
    }

    /// Stops, and checks that all that arrived came from one of `gateways`.
    pub fn came_only_from(self, t: &Test, gateways: &[&Gateway]) -> Result<()> {
        self.talk.finish()?;
        came_only_from(t, self.port, gateways)
    }
}

/// Checks that something reached `port`, and that all of it came from one of `gateways`.
pub fn came_only_from(t: &Test, port: u16, gateways: &[&Gateway]) -> Result<()> {
    let wrong = t.flows_to(port)?.into_iter().find(|flow| !gateways.iter().any(|gateway| gateway.owns(flow.source)));
    ensure!(wrong.is_none(), "internet saw a wrong address: {wrong:?}");
    Ok(())
}

/// Checks that nothing has reached `port`.
pub fn nothing_reached(t: &Test, port: u16) -> Result<()> {
    let flow = t.witness()?.into_iter().find(|flow| flow.destination_port == Some(port));
    ensure!(flow.is_none(), "internet saw {flow:?}");
    Ok(())
}

/// Checks that no node has put the pod's address, or one from inside the tunnels, on the wire.
pub fn nothing_untranslated(t: &Test, pod: &Pod) -> Result<()> {
    let inner = |source: IpAddr| matches!(source, IpAddr::V4(v4) if v4.octets()[0] >= 240);
    let packet = t.dropped()?.into_iter().find(|packet| pod.addresses.contains(&packet.source) || inner(packet.source));
    ensure!(packet.is_none(), "the fabric saw {packet:?}");
    Ok(())
}

/// Starts a new UDP flow to `internet`.
pub fn datagram(port: u16) -> io::Result<usize> {
    UdpSocket::bind("0.0.0.0:0")?.send_to(b"datagram", (INTERNET, port))
}

/// Checks that a connection fails with an error. One that hangs does not count.
pub fn refused(pod: &Pod, to: impl Into<SocketAddr>) -> Result<()> {
    let to = to.into();
    // Short of the first retransmission, so the refusal answers the first packet.
    match pod.enter(|| TcpStream::connect_timeout(&to, Duration::from_millis(900)))? {
        Ok(_) => bail!("{} connects to {to}", pod.name),
        Err(error) if error.kind() == ErrorKind::TimedOut => bail!("{}'s connection to {to} hangs", pod.name),
        Err(_) => Ok(()),
    }
}

/// Waits until the pod's connections to `internet` are refused.
pub fn becomes_refused(pod: &Pod) -> Result<()> {
    wait_for("connections to be refused", 30, || refused(pod, (INTERNET, HTTP_PORT)))
}

/// Waits until `internet`, reached at `server`, sees the pod at an address that is `right`.
pub fn becomes(pod: &Pod, server: impl Into<IpAddr>, right: impl Fn(IpAddr) -> bool) -> Result<()> {
    let server = server.into();
    wait_for(&format!("{server} to see {} at the right address", pod.name), 30, || {
        let seen = pod.enter(|| net::seen_soon_by(server, MOMENT))??;
        ensure!(right(seen), "it sees {seen}");
        Ok(())
    })
}

/// Waits until the pod leaves by `gateway`.
pub fn comes_to_use(pod: &Pod, gateway: &Gateway) -> Result<()> {
    becomes(pod, INTERNET, |seen| gateway.owns(seen))
}

/// Connects `client` to a new listener on `address` in `server`. Returns the client's end, then the server's.
pub fn pair(client: &Netns, server: &Netns, address: impl Into<IpAddr>) -> Result<(TcpStream, TcpStream)> {
    let address = address.into();
    call(client, &server.enter(|| TcpListener::bind((address, 0)))??)
}

/// The same for a listener that is there already.
pub fn call(client: &Netns, listener: &TcpListener) -> Result<(TcpStream, TcpStream)> {
    let address = listener.local_addr()?;
    let near = client.enter(|| net::connect(address))?.with_context(|| format!("cannot reach {address}"))?;
    Ok((near, accept(listener)?))
}

/// The listener's next connection. Neither the wait for it nor a read from it blocks for ever.
pub fn accept(listener: &TcpListener) -> Result<TcpStream> {
    // Linux applies this to `accept` too.
    SockRef::from(listener).set_read_timeout(Some(net::PATIENCE))?;
    let (stream, _) = listener.accept().context("no connection arrives")?;
    stream.set_read_timeout(Some(net::PATIENCE))?;
    Ok(stream)
}

/// Checks that a byte gets from one end of a connection to the other.
pub fn carries(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    io::Write::write_all(&mut from, b"x")?;
    io::Read::read_exact(&mut to, &mut [0])
}

/// Checks that a pod still waits for its network.
pub fn is_held(t: &Test, pod: &str) -> Result<()> {
    let state = t.api.get(&t.pod_path(pod))?["status"]["containerStatuses"][0]["state"].take();
    ensure!(state["running"].is_null() && !state.is_null(), "{pod} is {state}");
    Ok(())
}

/// Waits until a gateway is not Ready, with a message that contains `text`.
pub fn becomes_unready(t: &Test, gateway: &str, text: &str) -> Result<()> {
    wait_for(&format!("the gateway {gateway} to say {text:?}"), 60, || {
        let gateway = t.api.get(&t.gateway_path(gateway))?;
        let ready = condition(&gateway, "Ready");
        ensure!(ready["status"] == "False" && ready["message"].to_string().contains(text), "{ready}");
        Ok(())
    })
}

/// Checks that the API server has refused a request for that reason.
pub fn is_refused<T>(outcome: Result<T>, reason: &str) -> Result<()> {
    let refusal = outcome.err().with_context(|| format!("no refusal that says {reason:?}"))?;
    ensure!(refusal.to_string().contains(reason), "{refusal}");
    Ok(())
}

/// Waits, without sending anything, until a connection is reset. That happens only if its flow has been removed.
pub fn is_reset(mut stream: &TcpStream, seconds: u64) -> Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(seconds)))?;
    let outcome = io::Read::read(&mut stream, &mut [0]).map_err(|error| error.kind());
    ensure!(outcome == Err(ErrorKind::ConnectionReset), "the connection says {outcome:?}");
    Ok(())
}

/// What the daemon on `node` serves at `path`, whatever the status.
pub fn daemon_page(t: &Test, node: &str, path: &str) -> Result<String> {
    t.lab.control_plane()?.sh(&format!("curl --silent --show-error http://{}:9871/{path}", t.lab.node(node)?.address))
}
