//! The promises, judged from outside on real hosts: by PIDs, `/proc`, the journal and the API.
//! They run on the stand-in, or on real k0s when `K0S` is set.

mod adoption;
mod binaries;
mod converge;
mod faults;
mod harness;
mod interruption;
mod lifecycle;
mod rebuild;
mod roles;
mod ssh;
mod watch;
