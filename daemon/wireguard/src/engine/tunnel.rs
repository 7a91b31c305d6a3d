//! The protocol with one peer.
//!
//! Packets leave unpadded, which every receiver accepts. Padding would hide nothing: a gateway node sends them on as
//! they are.

use std::net::SocketAddrV4;

use gotatun::{
    noise::{Tunn, TunnResult},
    packet::{Packet, WgData, WgKind},
    tun::MtuWatcher,
};

use super::udp::{Batch, Socket};

/// A peer's state, locked.
pub struct Tunnel<'a> {
    pub noise: &'a mut Tunn,
    pub endpoint: &'a mut Option<SocketAddrV4>,
    pub socket: &'a Socket,
    /// Notes that messages with this session number are the peer's.
    pub register: &'a dyn Fn(u32),
}

impl Tunnel<'_> {
    /// Encrypts `packet` into `batch`. Without a session it waits for the handshake, which this starts.
    pub fn seal(&mut self, packet: Packet, batch: &mut Batch<'_>) {
        let Some(endpoint) = *self.endpoint else { return };
        match self.noise.encapsulate_with_session(packet) {
            Ok(sealed) => batch.push(endpoint, &sealed.into_bytes()),
            Err(packet) => {
                self.tick();
                // A copy waits, so that the lane's large buffer goes back to its pool.
                if let Some(initiation) = self.noise.handle_outgoing_packet(Packet::copy_from(&*packet), None) {
                    self.send(initiation);
                }
            }
        }
    }

    /// Decrypts `run`, and gives the plain text of each authentic message to `deliver`.
    pub fn open(
        &mut self,
        from: SocketAddrV4,
        run: impl Iterator<Item = Packet<WgData>>,
        mut deliver: impl FnMut(&[u8]),
    ) {
        let mut authentic = false;
        for data in run {
            if let TunnResult::WriteToTunnel(plain) = &self.noise.handle_incoming_packet(WgKind::Data(data)) {
                authentic = true;
                deliver(plain);
            }
        }
        if authentic {
            *self.endpoint = Some(from);
            self.send_waiting();
        }
    }

    /// Takes in a handshake or cookie message.
    pub fn answer(&mut self, from: SocketAddrV4, message: WgKind) {
        self.tick();
        // Whoever is called may send only once the caller has used the new session.
        let confirms_session = matches!(message, WgKind::HandshakeResp(_));
        // A cookie gets no reply. It does not prove who sent it, so it does not move the endpoint.
        let TunnResult::WriteToNetwork(reply) = self.noise.handle_incoming_packet(message) else { return };
        *self.endpoint = Some(from);
        self.send(reply);
        if confirms_session {
            self.send_waiting();
        }
    }

    /// Starts a handshake, and keeps the sessions that there are.
    pub fn shake_hands(&mut self) {
        self.tick();
        if self.endpoint.is_some()
            && let Some(initiation) = self.noise.format_handshake_initiation(true)
        {
            self.send(initiation.into());
        }
    }

    /// Rekeys, retries, keeps alive and expires as the timers say.
    ///
    /// It also moves the tunnel's clock, which stands still while there is no session. So it precedes every handshake.
    pub fn tick(&mut self) {
        // The error says that the tunnel is at rest, until the next packet.
        if let Ok(Some(message)) = self.noise.update_timers() {
            self.send(message);
        }
    }

    fn send_waiting(&mut self) {
        let mut no_padding = MtuWatcher::new(0);
        while let Some(message) = { self.noise.get_queued_packets(&mut no_padding).next() } {
            self.send(message);
        }
    }

    fn send(&self, message: WgKind) {
        match &message {
            WgKind::HandshakeInit(initiation) => (self.register)(initiation.sender_idx.get()),
            WgKind::HandshakeResp(response) => (self.register)(response.sender_idx.get()),
            WgKind::CookieReply(_) | WgKind::Data(_) => {}
        }
        if let Some(endpoint) = *self.endpoint {
            self.socket.send(endpoint, &Packet::from(message));
        }
    }
}
