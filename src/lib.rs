//! muster builds and maintains k0s clusters over SSH. This library is the program's inside, and no
//! API: only [`main`] is public.
//!
//! ```text
//! k0sctl.yaml ─ config ─┐
//!                       ├─ render ─ plan ─ exec ─ events ─ terminal, JSON, history
//! hosts ────── observe ─┘  (pure)  (pure)
//! ```
//!
//! A module imports only those above it, and `report` does not import `exec`. Down to `plan` there
//! is no network, clock or chance, and no disk outside `config`'s loader.

mod text; // counts, lists and durations in words

mod digest; // SHA-256

mod mask; // which values are masked, and how

mod secret; // the values seen so far, and --no-redact

mod k0s; // what we know of k0s: versions, flags, k0s.yaml, releases

mod systemd; // unit syntax

mod script; // shell syntax

mod config; // text to a validated Cluster

mod edit; // patch, and the file that init writes

mod k8s; // Kubernetes as data and rules: resources, our marks on them, field ownership

mod facts; // what was observed of hosts and the cluster, as plain data

mod render; // a Cluster and facts to files and stamps

mod plan; // every decision: apply, reset, rebuild, backup, restore, config edit

mod import; // a running cluster's facts to the file that describes it

mod event; // what a run reports as it goes

mod history; // what the controllers store of past runs

mod retry; // how anything is tried again or waited for

mod prompt; // questions to the operator

mod host; // typed operations, their scripts, and the transports

mod pki; // new keys and certificates

mod api; // the Kubernetes API and etcd

mod observe; // hosts and the cluster to facts

mod exec; // the driver, the scheduler, the steps and the lock

mod report; // plans and events to text, Markdown and JSON

mod cli; // arguments; a file a command

#[cfg(test)]
#[path = "../tests/inside/mod.rs"]
mod inside;

#[doc(hidden)]
pub use cli::main;
