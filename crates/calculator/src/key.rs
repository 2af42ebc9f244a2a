//! The secret that tells the user's own requests from those of the machine's other users.

use subtle::ConstantTimeEq;

/// 128 random bits, in hexadecimal. Not `Debug`, so that it cannot reach a log.
pub(super) struct Key(String);

impl Key {
    pub(super) fn new() -> Result<Self, getrandom::Error> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        Ok(Self(format!("{:032x}", u128::from_le_bytes(bytes))))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// Takes the same time however much of `given` is right.
    pub(super) fn matches(&self, given: &str) -> bool {
        self.0.as_bytes().ct_eq(given.as_bytes()).into()
    }
}
