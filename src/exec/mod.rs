//! Carrying plans out.
//!
//! `driver` is the one loop that observes, plans and runs. Everything else here sees neither the
//! file nor the facts. Where a step depends on how things are at that moment, as at a gate, in a
//! drain or after a failure, it looks at the cluster or the host and asks a rule in `plan::policy`.

mod context; // what every step has to hand

mod steps; // what each kind of step does

mod task; // one host's steps in order, and what follows a failure

mod schedule; // phases in order, and when each task starts

mod cleanup;

mod recorder;

mod driver;

pub use context::Stop;
pub use driver::{Driver, Planned};
