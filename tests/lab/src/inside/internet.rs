//! The host `internet`: its servers and its witness.

use std::{net::IpAddr, sync::Arc};

use anyhow::Result;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream, UdpSocket},
};

use super::{
    network::Network,
    recorder::{RECORD, Recorder},
};
use crate::addresses::{ECHO_PORT, HTTP_PORT, INTERNET, INTERNET_2, INTERNET_V6, PEER, SINK_PORT, SOURCE_PORT};

pub(super) const ADDRESSES: [IpAddr; 4] =
    [IpAddr::V4(INTERNET), IpAddr::V4(INTERNET_2), IpAddr::V4(PEER), IpAddr::V6(INTERNET_V6)];
const CHUNK: usize = 256 << 10;

/// Starts the servers on the current runtime, and returns the witness.
pub(super) fn start(network: &Network) -> Result<Arc<Recorder>> {
    let witness = Recorder::start(network)?;
    // A packet that belongs to no flow counts as one. Answers to internet's own connections do not.
    network.nft(&format!(
        "table inet witness {{
            chain record {{
                type filter hook prerouting priority mangle
                iif lo accept
                ip6 saddr {{ ::, fe80::/10 }} accept
                ct state invalid,untracked {RECORD}
                ct state new ct status & confirmed == 0 {RECORD}
            }}
        }}"
    ))?;
    network.track_leniently()?;
    network.0.enter(|| ADDRESSES.into_iter().try_for_each(listen))??;
    Ok(witness)
}

fn listen(address: IpAddr) -> io::Result<()> {
    for port in [HTTP_PORT, ECHO_PORT, SINK_PORT, SOURCE_PORT] {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.bind((address, port).into())?;
        let listener = socket.listen(4096)?;
        tokio::spawn(async move {
            loop {
                if let Ok((stream, caller)) = listener.accept().await {
                    tokio::spawn(answer(port, stream, caller.ip()));
                }
            }
        });
    }
    let socket = std::net::UdpSocket::bind((address, ECHO_PORT))?;
    socket.set_nonblocking(true)?;
    let socket = UdpSocket::from_std(socket)?;
    tokio::spawn(async move {
        let mut datagram = vec![0; 1 << 16];
        loop {
            if let Ok((length, caller)) = socket.recv_from(&mut datagram).await {
                drop(socket.send_to(&datagram[..length], caller).await);
            }
        }
    });
    Ok(())
}

async fn answer(port: u16, mut stream: TcpStream, caller: IpAddr) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.split();
    match port {
        ECHO_PORT => io::copy_buf(&mut BufReader::with_capacity(CHUNK, reader), &mut writer).await.map(drop),
        SINK_PORT => {
            let bytes = io::copy_buf(&mut BufReader::with_capacity(CHUNK, reader), &mut io::sink()).await?;
            writer.write_all(format!("{bytes}\n").as_bytes()).await
        }
        SOURCE_PORT => {
            let chunk = vec![0; CHUNK];
            loop {
                writer.write_all(&chunk).await?;
            }
        }
        _ => {
            let body = format!("{caller}\n");
            let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            let mut lines = BufReader::new(reader.take(CHUNK as u64)).lines();
            let mut last = false;
            while let Some(line) = lines.next_line().await? {
                last |= line.ends_with("HTTP/1.0") || line.eq_ignore_ascii_case("connection: close");
                if line.is_empty() {
                    writer.write_all(response.as_bytes()).await?;
                    if last {
                        break;
                    }
                    lines.get_mut().get_mut().set_limit(CHUNK as u64);
                }
            }
            Ok(())
        }
    }
}
