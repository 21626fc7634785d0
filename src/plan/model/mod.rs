//! The plan as a value, and the request that it answers. The text, the JSON and the executor all
//! read this one value.

mod action;
mod approval;
mod cluster_step;
mod code;
mod describe;
mod files;
mod finding;
mod forecast;
mod health;
mod keys;
pub mod leadership;
mod phase;
mod plan;
pub mod reason;
mod rehearsal;
mod request;
mod reviewed;
mod round;
pub mod saved;
mod step;
mod step_name;
mod wipe;
mod workload;

pub use action::{Action, Wave};
pub use approval::Approval;
pub use cluster_step::{ChartChange, ClusterStep, ImagePull, RestoreEnd, SaveKept};
pub use code::Code;
pub use files::{Bundle, Change, Commit, DigestRecord, StagedFile, Staging, StampNote};
pub use finding::{
    Consents, Finding, FindingGroup, Findings, Severity, Subject, mistyped_mark, without_hop,
};
pub use forecast::{ExpectedTurn, Forecast};
pub use health::{HealthCheck, Milestone, NodeCheck};
pub use keys::{KeyRound, NewCas, Rewrite, Rotation};
pub use leadership::{Candidate, Component, Lead};
pub use phase::*;
pub use plan::*;
pub use reason::{Reason, ReasonKind};
pub use rehearsal::{Rehearsal, Trial};
pub use request::*;
pub use round::{Impact, Round, RoundsDone};
pub use step::*;
pub use step_name::StepName;
pub use wipe::{HostReset, VITAL, Wipe};
pub use workload::{Wait, WorkloadPlan};
