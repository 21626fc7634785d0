//! Backups: taking one, those that the controllers keep, and proving that one restores.

pub mod content;
pub mod stored;
pub mod take;
pub mod verify;
