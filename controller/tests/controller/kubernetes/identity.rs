//! The way to Azure from the real process: proxy, CA bundle, rotation, and what must never be shown.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use mooring_azure_sim::{Credential, Effect, Fault};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net,
};

use super::*;

/// A proxy on loopback that tunnels to the simulator alone. Returns its URL and the count of its tunnels.
fn proxy(cluster: &Cluster) -> Result<(String, Arc<AtomicUsize>)> {
    let listener = cluster.runtime.block_on(net::TcpListener::bind("127.0.0.1:0"))?;
    let (url, tunnels) = (format!("http://{}", listener.local_addr()?), Arc::new(AtomicUsize::new(0)));
    let (simulator, count) = (cluster.endpoint.replace("https://", ""), tunnels.clone());
    cluster.runtime.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (simulator, count) = (simulator.clone(), count.clone());
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while client.read_line(&mut head).await? > 2 {}
                ensure!(head.starts_with(&format!("CONNECT {simulator} ")));
                count.fetch_add(1, Ordering::Relaxed);
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                Ok(tokio::io::copy_bidirectional(&mut client, &mut net::TcpStream::connect(simulator).await?).await?)
            });
        }
    });
    Ok((url, tunnels))
}

#[test]
fn the_proxy_is_used_a_rotated_secret_is_picked_up_and_no_secret_is_ever_shown() -> Result<()> {
    let cluster = Cluster::start(json!({}))?;
    let (url, tunnels) = proxy(&cluster)?;
    cluster.install(json!({"config": {"httpsProxy": url}}))?;
    cluster.azure.set_credential(lab::CLIENT_ID, Credential::ExpiredSecret(lab::CLIENT_SECRET.into()));
    let controller = cluster.replica("a")?;
    cluster.apply("gw", json!({}))?;
    let stalled = cluster.until_reason("gw", "CredentialsExpired")?;
    assert_eq!(condition(&stalled, "Stalled")["status"], "True");
    let event = cluster.event("gw", "CredentialsExpired")?;
    assert!(event.contains("Warning") && event.contains(lab::CLIENT_ID), "{event}");

    // Azure refuses writes with an error that quotes every token so far, until that has reached an event.
    cluster.azure.on_request(|azure, call| {
        let tokens: Vec<_> = azure.secrets().into_iter().filter(|secret| !secret.contains("-secret")).collect();
        (call.method == "PUT").then(|| Effect::Error { status: 400, code: "Quoted".into(), message: tokens.join(" ") })
    });
    cluster.azure.inject(Fault::once("GET", "subnets$", Effect::ServerError));
    cluster.azure.set_credential(lab::CLIENT_ID, Credential::Secret("rotated-secret".into()));
    let mut config = lab::cloud_config(&cluster.endpoint);
    config["aadClientSecret"] = "rotated-secret".into();
    cluster.write_config(&config)?;
    assert!(cluster.event("gw", "AzureRefused")?.contains("[token]"));
    cluster.azure.clear_faults();
    assert!(cluster.azure.log().iter().any(|entry| entry.status == 500));
    cluster.until(&gateway_path("gw"), |gateway| gateway["status"]["egressIpPrefix"].is_string())?;

    let key = cluster.api().get(&format!("/api/v1/namespaces/{NAMESPACE}/secrets/mooring-webhook"))?["data"]["tls.key"]
        .take();
    let shown = [
        controller.log(),
        cluster.api().text("/api/v1/events")?,
        cluster.api().text(&gateway_path("gw"))?,
        stalled.to_string(),
    ]
    .concat();
    assert!(shown.contains("DEBUG") && cluster.azure.secrets().len() >= 3);
    for secret in
        cluster.azure.secrets().iter().map(String::as_str).chain([key.as_str().context("no key")?, "PRIVATE KEY"])
    {
        assert!(!shown.contains(secret), "{secret}");
    }
    drop(controller);

    cluster.install(json!({"config": {"httpsProxy": url, "noProxy": "example.test,127.0.0.1"}}))?;
    let proxied = tunnels.load(Ordering::Relaxed);
    let _controller = cluster.replica("a")?;
    cluster.apply("doomed", json!({"publicIpPrefixResourceGroup": lab::NODE_GROUP}))?;
    cluster.event("doomed", "PrefixInNodeResourceGroup")?;
    assert!(proxied > 0 && tunnels.load(Ordering::Relaxed) == proxied);
    Ok(())
}
