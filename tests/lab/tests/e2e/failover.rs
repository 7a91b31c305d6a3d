//! A gateway node fails, stalls or returns.

use std::{
    io::Read,
    net::{TcpStream, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use mooring_lab::{
    addresses::{ECHO_PORT, INTERNET, SOURCE_PORT},
    net, wait_for,
};

use crate::{
    checks::{Chatter, IN_NAT, MOMENT, becomes_refused, is_reset},
    harness::exclusive,
    zones::Zones,
};

fn udp_echoes(socket: &UdpSocket) -> Result<()> {
    wait_for("the UDP flow to be answered", 30, || {
        Ok(socket.send(b"ping").and_then(|_| socket.recv(&mut [0; 4])).map(drop)?)
    })
}

#[test]
fn flows_leave_a_dead_node_with_no_control_plane_and_others_stay_where_they_are() {
    exclusive(|t| {
        let zones = Zones::new(t)?;
        let (pinned, bystander) = (zones.connect(0)?, zones.connect(1)?);
        let udp = zones.pods[0].enter(|| UdpSocket::bind("0.0.0.0:0"))??;
        udp.connect((INTERNET, ECHO_PORT))?;
        udp.set_read_timeout(Some(MOMENT))?;
        udp_echoes(&udp)?;
        let chatter = Chatter::start(t, &zones.pods[0])?;

        // The daemons that start from here on never hear from the API server, and work from what was stored.
        t.lab.stop_api_server()?;
        t.lab.signal_daemon("worker-0", "KILL")?;
        t.lab.start_daemon("worker-0")?;
        zones.comes_to_leave_by(0, 0)?;
        net::echo(&pinned)?;

        t.lab.cut("gateway-0")?;
        t.lab.signal_daemon("gateway-0", "KILL")?;
        zones.comes_to_leave_by(0, 1)?;
        is_reset(&pinned, 40)?;
        udp_echoes(&udp)?;
        net::echo(&bystander)?;
        assert_eq!(zones.pods[1].seen_by(INTERNET)?, zones.addresses[1]);

        t.lab.start_daemon("gateway-0")?;
        t.lab.heal("gateway-0")?;
        zones.comes_to_leave_by(0, 0)?;
        chatter.came_only_from(t, &[&zones.gateway])
    });
}

#[test]
fn with_every_node_dead_new_connections_are_refused_and_old_ones_survive() {
    exclusive(|t| {
        let zones = Zones::new(t)?;
        let old = zones.connect(0)?;
        ["gateway-0", "gateway-1"].into_iter().try_for_each(|node| t.lab.cut(node))?;
        becomes_refused(&zones.pods[0])?;
        t.lab.heal("gateway-0")?;
        zones.comes_to_leave_by(0, 0)?;
        Ok(net::echo(&old)?)
    });
}

#[test]
fn loss_load_and_a_stall_reset_nothing() {
    exclusive(|t| {
        let zones = Zones::new(t)?;
        let (idle, node) = (zones.connect(0)?, t.lab.host("gateway-0")?);
        let lose = "numgen random mod 100 < 5 drop";
        node.sh(&format!(
            "nft 'table ip lossy {{ chain i {{ type filter hook input priority 0; udp dport 51871 {lose}; }}; \
             chain o {{ type filter hook output priority 0; udp sport 51871 {lose}; }}; }}'"
        ))?;
        // Longer than it takes to declare a node dead.
        let end = Instant::now() + Duration::from_secs(12);
        let running = || Instant::now() < end;
        let outcome = thread::scope(|scope| {
            for _ in 0..thread::available_parallelism()?.get() {
                scope.spawn(|| while running() {});
            }
            t.lab.signal_daemon("gateway-0", "STOP")?;
            thread::sleep(Duration::from_secs(2));
            t.lab.signal_daemon("gateway-0", "CONT")?;
            let bulk = zones.pods[0].enter(|| net::connect((INTERNET, SOURCE_PORT)))??;
            while running() {
                ensure!((&bulk).read(&mut [0; 1 << 16])? > 0, "the transfer has ended");
            }
            anyhow::Ok(())
        });
        node.sh("nft delete table ip lossy")?;
        outcome.and_then(|()| Ok(net::echo(&idle)?))
    });
}

#[test]
fn a_node_gets_no_flows_while_it_lacks_its_translation_its_address_or_its_way_out() {
    exclusive(|t| {
        let zones = Zones::new(t)?;
        let faults = ["nft flush map ip mooring translation", "ip address flush dev wire", "ip link set wire down"];
        // The zones take turns, or one node would be held out for flapping.
        for (pod, fault) in [0, 1, 0].into_iter().zip(faults) {
            let node = t.lab.host(&format!("gateway-{pod}"))?;
            // The fault is made again and again, since the daemon repairs it.
            wait_for(&format!("flows to move after `{fault}`"), 30, || {
                node.sh(&format!("{IN_NAT} {fault}"))?;
                zones.pods[pod].enter(|| TcpStream::connect_timeout(&(INTERNET, ECHO_PORT).into(), MOMENT / 5))??;
                ensure!(zones.pods[pod].seen_by(INTERNET)? == zones.addresses[1 - pod], "they have not");
                Ok(())
            })?;
            zones.comes_to_leave_by(pod, pod)?;
        }
        Ok(())
    });
}

#[test]
fn a_rebooted_node_serves_again_with_its_new_key_and_the_flows_that_it_forgot_are_reset() {
    exclusive(|t| {
        let zones = Zones::new(t)?;
        let forgotten = zones.connect(0)?;
        t.lab.power_off("gateway-0")?;
        zones.comes_to_leave_by(0, 1)?;
        t.lab.power_on("gateway-0")?;
        is_reset(&forgotten, 40)?;
        t.lab.start_daemon("gateway-0")?;
        zones.comes_to_leave_by(0, 0)
    });
}
