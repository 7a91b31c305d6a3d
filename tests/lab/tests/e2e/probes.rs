//! A gateway node asks for fewer probes when it gets too many. The daemon's own tests show that workers then slow down.

use std::{
    fs,
    io::Read,
    net::{Ipv4Addr, SocketAddrV4},
};

use anyhow::{Context, ensure};
use mooring_lab::wait_for;
use mooring_netns::Netns;
use serde_json::Value;
use socket2::{Domain, Protocol, Socket, Type};

use crate::{checks::MOMENT, harness::exclusive, zones::Zones};

const PROBE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(240, 0, 0, 2), 0);
/// It is shorter than the daemon's, which so ignores the answers.
const ECHO_REQUEST: [u8; 8] = [8, 0, 0xf7, 0xff, 0, 0, 0, 0];
const ANSWER: usize = 20 + ECHO_REQUEST.len();

#[test]
fn a_node_marks_its_answers_only_when_it_gets_too_many_probes() {
    exclusive(|t| {
        let (_zones, worker) = (Zones::new(t)?, t.lab.host("worker-0")?);
        let topology: Value = serde_json::from_slice(&fs::read(worker.path("/run/mooring/router.json"))?)?;
        let tunnel = topology["tunnels"].as_object().and_then(|tunnels| tunnels.keys().next()).context("no tunnel")?;
        let grant = topology["grants"][format!("{}/partner", t.name)].as_str().context("no grant")?;

        let router = Netns::open(worker.path("/run/mooring/netns/router"))?;
        let open = || router.enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4)));
        let (sender, receiver) = (open()??, open()??);
        sender.set_mark(tunnel.parse()?)?;
        sender.set_ip_transparent_v4(true)?;
        sender.bind(&SocketAddrV4::new(grant.parse()?, 0).into())?;
        receiver.set_read_timeout(Some(MOMENT))?;
        let next_is_marked = || loop {
            let mut packet = [0; 64];
            if (&receiver).read(&mut packet)? == ANSWER {
                return anyhow::Ok(packet[1] != 0);
            }
        };

        let marked = wait_for("an answer", 30, || {
            sender.send_to(&ECHO_REQUEST, &PROBE.into())?;
            next_is_marked()
        })?;
        ensure!(!marked, "a lone probe's answer is marked");
        wait_for("a marked answer", 30, || {
            // A batch at a time, which the tunnel's queue holds.
            for _ in 0..100 {
                (0..100).try_for_each(|_| sender.send_to(&ECHO_REQUEST, &PROBE.into()).map(drop))?;
                if (0..100).try_fold(false, |any, _| anyhow::Ok(any | next_is_marked()?))? {
                    return Ok(());
                }
            }
            anyhow::bail!("none of 10,000 is marked")
        })
    });
}
