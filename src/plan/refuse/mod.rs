//! What must not be attempted. A refusal says how to get the same end another way.

mod fleet;
mod host;

pub use fleet::fleet;
pub use host::host;
