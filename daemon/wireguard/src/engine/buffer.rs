//! Memory that is filled at once and given to gotatun in pieces, since it takes only packets that it can own.

use std::{
    mem,
    ops::{Deref, DerefMut},
};

use gotatun::packet::{Packet, PacketBufPool};

pub struct Buffer<const N: usize> {
    whole: Packet,
    /// Makes the buffer whole again once its pieces are gone.
    pool: PacketBufPool<N>,
}

impl<const N: usize> Buffer<N> {
    pub fn new() -> Self {
        let pool = PacketBufPool::new(1);
        Self { whole: pool.get(), pool }
    }

    /// Cuts the first `length` bytes into pieces of `stride`. If `work` keeps one, the buffer is allocated anew.
    pub fn lend(&mut self, length: usize, stride: usize, work: impl FnOnce(Pieces)) {
        let mut rest = mem::take(&mut self.whole);
        rest.truncate(length);
        work(Pieces { rest, stride });
        self.whole = self.pool.get();
    }
}

impl<const N: usize> Deref for Buffer<N> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.whole
    }
}

impl<const N: usize> DerefMut for Buffer<N> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.whole
    }
}

pub struct Pieces {
    rest: Packet,
    stride: usize,
}

impl Iterator for Pieces {
    type Item = Packet;

    fn next(&mut self) -> Option<Packet> {
        let rest = self.rest.buf_mut();
        (!rest.is_empty()).then(|| Packet::from_bytes(rest.split_to(self.stride.min(rest.len()))))
    }
}
