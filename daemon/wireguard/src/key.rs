//! Curve25519 keys.

use std::{fmt, str::FromStr};

use gotatun::x25519;
use wireguard_control::Key;

/// A device's secret. It never prints.
#[derive(Clone)]
pub struct PrivateKey(pub(crate) x25519::StaticSecret);

impl PrivateKey {
    /// A new key from the operating system's random source.
    pub fn generate() -> Self {
        Self::from_bytes(Key::generate_private().0)
    }

    /// The key that [`to_bytes`](Self::to_bytes) saved.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes.into())
    }

    /// The secret itself, for saving.
    pub fn to_bytes(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    /// The key by which peers know this one's owner.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(x25519::PublicKey::from(&self.0).to_bytes())
    }
}

impl PartialEq for PrivateKey {
    fn eq(&self, other: &Self) -> bool {
        // Comparing the secrets would take a time that depends on them.
        self.public_key() == other.public_key()
    }
}

impl Eq for PrivateKey {}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKey(..)")
    }
}

/// A peer's identity, written in base64 as `wg` does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicKey(pub(crate) [u8; 32]);

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Key(self.0).to_base64())
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self})")
    }
}

impl FromStr for PublicKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        Key::from_base64(text.trim()).map(|key| Self(key.0)).map_err(|_| InvalidKey)
    }
}

/// The text is not a public key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a WireGuard key is 32 bytes in base64")]
pub struct InvalidKey;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_survive_saving_and_the_secret_does_not_print() {
        let key = PrivateKey::generate();
        assert_eq!(PrivateKey::from_bytes(key.to_bytes()), key);
        assert_ne!(PrivateKey::generate(), key);
        assert_eq!(format!("{key:?}"), "PrivateKey(..)");
        assert_eq!(format!(" {}\r\n", key.public_key()).parse(), Ok(key.public_key()));
    }

    #[test]
    fn text_of_another_length_or_alphabet_is_no_key() {
        for text in ["", "AAAA", &"A".repeat(44), &"A".repeat(4000), &"é".repeat(22)] {
            assert_eq!(text.parse::<PublicKey>(), Err(InvalidKey), "{text}");
        }
    }
}
