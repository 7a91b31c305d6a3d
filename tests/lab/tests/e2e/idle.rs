//! Flows that carry nothing for a long time.

use std::{
    net::{Ipv4Addr, UdpSocket},
    thread,
    time::Duration,
};

use mooring_lab::{PodSpec, addresses::INTERNET, net};
use serde_json::json;

use crate::{
    checks::{carries, pair},
    harness::shared,
};

/// Just short of the four minutes after which Azure forgets a flow, and longer than a WireGuard session.
const SILENCE: Duration = Duration::from_secs(230);

#[test]
#[ignore = "it is silent for nearly four minutes"]
fn either_end_can_speak_after_as_long_a_silence_as_azure_allows() {
    shared(|t| {
        t.gateway("partner", json!({}))?;
        let (pod, internet) = (t.pod(PodSpec::new("client").gateway("partner"))?, t.lab.host("internet")?.netns()?);
        let (inward, outward) = (pair(&pod.netns, &internet, INTERNET)?, pair(&pod.netns, &internet, INTERNET)?);
        let server = internet.enter(|| UdpSocket::bind((INTERNET, 0)))??;
        let client = pod.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))??;
        server.set_read_timeout(Some(net::PATIENCE))?;
        client.set_read_timeout(Some(net::PATIENCE))?;
        client.send_to(b"x", server.local_addr()?)?;
        let (_, caller) = server.recv_from(&mut [0])?;

        thread::sleep(SILENCE);

        server.send_to(b"x", caller)?;
        client.recv(&mut [0])?;
        carries(&inward.1, &inward.0)?;
        Ok(carries(&outward.0, &outward.1)?)
    });
}
