//! Who can read an encrypted backup.

/// A public key of age's.
#[derive(Clone, Debug)]
pub struct Recipient(String);

#[allow(
    deprecated,
    reason = "X25519 is what the age of most distributions makes"
)]
fn parse(text: &str) -> Option<Box<dyn age::Recipient>> {
    if let Ok(key) = text.parse::<age::pq::Recipient>() {
        return Some(Box::new(key));
    }
    Some(Box::new(text.parse::<age::x25519::Recipient>().ok()?))
}

impl Recipient {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        parse(text).map(|_| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// age does not mix these with others, which would undo their strength.
    pub fn is_post_quantum(&self) -> bool {
        self.0.starts_with("age1pq1")
    }

    pub fn key(&self) -> Box<dyn age::Recipient> {
        parse(&self.0).expect("it was checked when it was read")
    }
}
