//! Records the packets that an nftables `log` rule picks. The rest never leave the kernel, so bulk traffic is not slowed.

use std::{
    io::{ErrorKind, Read},
    net::IpAddr,
    os::fd::AsFd,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nix::{
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{setsockopt, sockopt::RcvBufForce},
};
use socket2::{Domain, Socket, Type};

use super::network::Network;
use crate::Flow;

/// The statement that hands a packet to its namespace's recorder.
pub(super) const RECORD: &str = "log group 1 snaplen 128 queue-threshold 1";
const GROUP: u16 = 1;
const PACKET: u16 = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_PACKET) as u16;
const CONFIGURE: u16 = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16;
/// The netlink header and netfilter's own.
const HEADERS: usize = 20;

/// What has been logged in one namespace.
pub(super) struct Recorder {
    socket: Socket,
    /// Once a packet is lost, the record can no longer prove that something did not happen.
    flows: Mutex<Result<Vec<Flow>, String>>,
}

impl Recorder {
    /// Starts to record in `network`.
    pub fn start(network: &Network) -> Result<Arc<Self>> {
        let open = || Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_NETFILTER.into()));
        let socket = network.0.enter(open)??;
        setsockopt(&socket, RcvBufForce, &(256 << 20))?;
        subscribe(&socket).context("the kernel cannot log packets over netlink (nfnetlink_log)")?;
        socket.set_nonblocking(true)?;
        let recorder = Arc::new(Self { socket, flows: Mutex::new(Ok(vec![])) });
        let reader = recorder.clone();
        thread::spawn(move || {
            while poll(&mut [PollFd::new(reader.socket.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE).is_ok() {
                reader.drain();
            }
        });
        Ok(recorder)
    }

    /// Everything logged from `since` up to this call.
    pub fn since(&self, since: Timestamp) -> Result<Vec<Flow>> {
        self.drain();
        match &*self.flows.lock().unwrap() {
            Ok(flows) => Ok(flows.iter().filter(|flow| flow.time >= since).cloned().collect()),
            Err(error) => bail!("the record is incomplete: {error}"),
        }
    }

    fn drain(&self) {
        let mut flows = self.flows.lock().unwrap();
        let mut buffer = [0; 8192];
        loop {
            match ((&self.socket).read(&mut buffer), &mut *flows) {
                (Ok(length), Ok(flows)) => flows.extend(payload(&buffer[..length]).and_then(parse)),
                (Ok(_), Err(_)) => {}
                (Err(error), _) if error.kind() == ErrorKind::WouldBlock => return,
                (Err(error), flows) => return *flows = Err(error.to_string()),
            }
        }
    }
}

fn subscribe(mut socket: &Socket) -> Result<()> {
    let attribute = |kind: i32, value: &[u8]| {
        [
            &(4 + value.len() as u16).to_ne_bytes(),
            &(kind as u16).to_ne_bytes(),
            value,
            &[0; 3][..value.len().wrapping_neg() % 4],
        ]
        .concat()
    };
    let bind = attribute(libc::NFULA_CFG_CMD, &[libc::NFULNL_CFG_CMD_BIND as u8]);
    let copy = attribute(libc::NFULA_CFG_MODE, &[0, 0, 0, 128, libc::NFULNL_COPY_PACKET as u8, 0]);
    let length = (HEADERS + bind.len() + copy.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    let header =
        [&length.to_ne_bytes()[..], &CONFIGURE.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 10], &GROUP.to_be_bytes()];
    socket.send(&[header.concat(), bind, copy].concat())?;
    let mut answer = [0; 256];
    ensure!(socket.read(&mut answer)? >= HEADERS, "the answer is cut short");
    let error = i32::from_ne_bytes(answer[16..20].try_into()?);
    ensure!(error == 0, std::io::Error::from_raw_os_error(-error));
    Ok(())
}

/// The packet in a log message.
fn payload(message: &[u8]) -> Option<&[u8]> {
    let number = |bytes: &[u8], at: usize| Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let mut attributes = message.get(HEADERS..).filter(|_| number(message, 4) == Some(PACKET))?;
    loop {
        let length = usize::from(number(attributes, 0)?).max(4);
        if i32::from(number(attributes, 2)?) == libc::NFULA_PAYLOAD {
            return attributes.get(4..length);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn parse(packet: &[u8]) -> Option<Flow> {
    fn address<const N: usize>(packet: &[u8], at: usize) -> Option<IpAddr>
    where
        IpAddr: From<[u8; N]>,
    {
        Some(IpAddr::from(*packet.get(at..)?.first_chunk()?))
    }
    let (source, destination, protocol, header) = match packet.first()? >> 4 {
        4 => (address::<4>(packet, 12)?, address::<4>(packet, 16)?, packet[9], usize::from(packet[0] & 15) * 4),
        _ => (address::<16>(packet, 8)?, address::<16>(packet, 24)?, packet[6], 40),
    };
    let has_ports =
        [libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_SCTP, libc::IPPROTO_UDPLITE].contains(&protocol.into());
    let port = |at: usize| has_ports.then_some(u16::from_be_bytes(*packet.get(header + at..)?.first_chunk()?));
    Some(Flow {
        time: Timestamp::now(),
        source,
        destination,
        protocol,
        source_port: port(0),
        destination_port: port(2),
    })
}
