//! The socket on which the plugin calls. Only root can reach it.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use mooring_cni::{MAX_LINE, Request, Response, SOCKET};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::Semaphore,
};
use tracing::debug;

use super::Sandboxes;

/// Twice the 250 pods that a node can have. Further callers wait in the socket's queue.
const MAX_CALLERS: usize = 500;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves until it fails.
pub async fn serve(sandboxes: Arc<Sandboxes>) -> Result<()> {
    let path = sandboxes.node.store.path(SOCKET);
    sandboxes.node.store.remove(SOCKET)?;
    let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    let callers = Arc::new(Semaphore::new(MAX_CALLERS));
    loop {
        let place = callers.clone().acquire_owned().await?;
        let (sandboxes, (stream, _)) = (sandboxes.clone(), listener.accept().await?);
        tokio::spawn(async move {
            if let Err(error) = converse(&sandboxes, stream).await {
                debug!(%error, "dropped a call");
            }
            drop(place);
        });
    }
}

async fn converse(sandboxes: &Arc<Sandboxes>, mut stream: UnixStream) -> Result<()> {
    ensure!(stream.peer_cred()?.uid() == 0, "the caller is not root");
    let mut line = Vec::new();
    tokio::time::timeout(READ_TIMEOUT, BufReader::new((&mut stream).take(MAX_LINE)).read_until(b'\n', &mut line))
        .await??;
    let response = match serde_json::from_slice(&line) {
        Ok(request) => answer(sandboxes, request).await,
        Err(error) => Err(format!("the request is not one line of JSON of at most {MAX_LINE} bytes: {error}")),
    };
    Ok(stream.write_all((serde_json::to_string(&response)? + "\n").as_bytes()).await?)
}

async fn answer(sandboxes: &Arc<Sandboxes>, request: Request) -> Response {
    match request {
        Request::Add(sandbox) => {
            let (start, metrics) = (Instant::now(), &sandboxes.node.metrics);
            sandboxes.admit(sandbox).await.inspect_err(|_| _ = metrics.attach_failures.inc())?;
            metrics.attach_duration.observe(start.elapsed().as_secs_f64());
        }
        Request::Check(id) => {
            let progress = sandboxes.index().attached.get(&id).and_then(|handle| handle.progress.borrow().clone());
            return progress.ok_or("the sandbox is not attached to its gateway")?;
        }
        Request::Del(id) => sandboxes.remove(|attached| *attached == id).await,
        Request::Gc(valid) => {
            let valid: BTreeSet<_> = valid.into_iter().collect();
            sandboxes.remove(|attached| !valid.contains(attached)).await;
        }
    }
    Ok(())
}
