//! Worker profiles: what a worker reads from the API, once, when it starts.
//!
//! The controller that holds a Lease writes the profiles, so they are surely new only once all
//! controllers are. `render::worker_profiles` says what each worker is served.

pub mod check;
pub mod diff;
pub mod round;
pub mod task;
