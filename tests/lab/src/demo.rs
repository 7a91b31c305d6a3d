//! `make demo`: the main job, from nothing, in a lab that ends with it.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    Lab, Options, PodSpec,
    addresses::{INTERNET, ORDINARY_EGRESS},
    checkout,
};

const FURTHER: &str = "
The lab is gone again. To explore one yourself:

    cargo lab up                                # start it
    cargo lab run -- kubectl get nodes          # kubectl and helm are set up
    cargo lab witness                           # every flow that reached the internet
    cargo lab azure log                         # every request that the controller made
    cargo lab cut gateway-0                     # take a gateway node's cable out
    cargo lab down                              # remove it

docs/lab.md has the rest.";

/// Runs the demo. `program` is the `lab` binary.
pub fn run(program: &Path) -> Result<()> {
    let lab = Lab::at(checkout().join("target/lab-demo"))?;
    lab.up(program, &Options { tied: true, ..Options::default() })?;
    let shown = show(&lab).inspect_err(|_| eprintln!("{}", lab.diagnose("demo")));
    lab.down()?;
    shown.inspect(|()| println!("{FURTHER}"))
}

fn show(lab: &Lab) -> Result<()> {
    let namespace = lab.namespace("demo")?;
    eprintln!("Applying the StaticGatewayConfiguration `partner`");
    let gateway = namespace.gateway("partner", json!({}))?;
    eprintln!("Starting one pod that is annotated for it and one plain pod; each asks {INTERNET} who is calling");
    let pod = |name| PodSpec::new(name).script(&format!("wget -qO- http://{INTERNET}/"));
    namespace.pods([pod("annotated").gateway("partner"), pod("plain")])?;
    let seen = |pod: &str| -> Result<IpAddr> {
        let log = namespace.first_line(pod)?;
        log.parse().with_context(|| format!("the {pod} pod says {log:?}"))
    };
    let (annotated, plain) = (seen("annotated")?, seen("plain")?);
    println!("\nThe gateway's status.egressIpPrefix:    {}", gateway.ranges[0]);
    println!("The internet saw the annotated pod as:  {annotated}");
    println!("The internet saw the plain pod as:      {plain}");
    ensure!(gateway.owns(annotated), "the annotated pod did not leave from the gateway's prefix");
    ensure!(plain == ORDINARY_EGRESS, "the plain pod did not leave from the ordinary address, {ORDINARY_EGRESS}");
    Ok(())
}
