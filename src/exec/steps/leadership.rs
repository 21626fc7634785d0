//! Hands the lead to one controller's components, and watches them keep it.
//!
//! A Lease goes to whoever asks first once it is free. So the other controllers' components are
//! ended, and the Lease that one of them held is freed. The leader asks every 2 to 4.4 s, and k0s
//! starts the others again after 5 s. No Lease is freed while another controller's process may act on it.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep};

use crate::exec::context::{Context, StepError, wait_out_server_errors};

use crate::api::ApiError;
use crate::host::{Op, answer};
use crate::k8s::resources::Tenure;
use crate::plan::{Candidate, Component, Lead, StepName};
use crate::retry::Progress;

/// A controller manager starts all its controllers well within this time, on a loaded host too.
const TERM: Duration = Duration::from_secs(10);
/// One exit may be chance, as when etcd stalls or k0s has just taken up new settings.
const MOST_EXITS: usize = 1;
/// Ending the others more often would look like a crash loop to their own health checks.
const HAND_OVER_INTERVAL: Duration = Duration::from_secs(11);
/// A leader renews its Lease every 2 s, so one that has not for this long is an earlier process.
const STALE_AFTER: Duration = Duration::from_secs(5);
/// A process that is younger may not stand for election yet.
const CANDIDATE_SECONDS: f64 = 2.0;
const PAUSE: Duration = Duration::from_secs(1);

/// One process's time in the lead.
struct LeadTerm {
    tenure: Tenure,
    began: Instant,
    /// When the Lease was last seen to change.
    renewed: Instant,
}

/// The proof for one component.
struct LeadProof<'a> {
    context: &'a Context,
    lead: &'a Lead,
    component: &'a Component,
    /// Of the leader's process at the last look, in seconds; zero while there is none.
    age: f64,
    exits: usize,
    term: Option<LeadTerm>,
    /// At the last look, if a controller that is no candidate held the Lease.
    outsider: Option<Tenure>,
    handed_over: Option<Instant>,
}

impl LeadProof<'_> {
    fn waiting(&self, what: &str) -> Progress {
        Progress::Waiting(format!("waiting for {} {what}", self.component.name))
    }

    /// Frees the Lease if the process that holds it has ended.
    async fn release(&self, has_ended: impl Fn(&str) -> bool) -> Result<(), ApiError> {
        let (api, Some(lease)) = (&self.context.api, &self.component.lease) else {
            return Ok(());
        };
        let holder = api.tenure(lease).await?.holder_identity;
        if has_ended(&holder) {
            api.release_lease(lease, &holder).await?;
        }
        Ok(())
    }

    async fn hand_over(&mut self) -> Result<(), ApiError> {
        let (context, lead) = (self.context, self.lead);
        self.handed_over = Some(Instant::now());
        let op = Op::StopComponent(self.component.name);
        let answers = join_all(
            lead.others
                .iter()
                .map(|other| context.machines[&other.host].run(&op)),
        )
        .await;
        let stopped = lead
            .others
            .iter()
            .zip(answers)
            .filter(|(_, answer)| answer.is_ok());
        let gone = Vec::from_iter(stopped.map(|(other, _)| other));
        // The leader's own process may have taken the Lease from its predecessor meanwhile.
        let stale = self.term.take().map(|term| term.tenure.holder_identity);
        self.release(|holder| {
            stale.as_deref() == Some(holder) || gone.iter().any(|other| other.is(holder))
        })
        .await
    }

    /// A process that has exited keeps its Lease for 15 s, in which nothing would lead.
    async fn look_at_process(&mut self) -> Result<(), StepError> {
        let op = Op::Health {
            paths: self.lead.paths.clone(),
            exits: false,
        };
        let health = answer::health(&self.context.run(self.lead.leader.host, op).await?);
        let age = health
            .components
            .get(self.component.name)
            .map_or(0.0, |running| running.age);
        if age >= std::mem::replace(&mut self.age, age) {
            return Ok(());
        }
        self.exits += 1;
        self.term = None;
        // A successor that is old enough to stand for election may have the Lease by now.
        let has_ended = |holder: &str| age < CANDIDATE_SECONDS && self.lead.leader.is(holder);
        let released = self.release(has_ended).await;
        if self.exits > MOST_EXITS {
            return Err(StepError::CannotLead(self.component.name));
        }
        Ok(released?)
    }

    fn follow(&mut self, tenure: Tenure) {
        let now = Instant::now();
        let same = self
            .term
            .take()
            .filter(|term| term.tenure.holder_identity == tenure.holder_identity);
        self.term = match same {
            Some(term) if term.tenure.renew_time == tenure.renew_time => Some(term),
            Some(term) => Some(LeadTerm {
                tenure,
                renewed: now,
                ..term
            }),
            None if self.lead.leader.is(&tenure.holder_identity) => Some(LeadTerm {
                tenure,
                began: now,
                renewed: now,
            }),
            None => None,
        };
    }

    /// Whether a controller outside this run holds the Lease. Fails if that one renews it, as it will then never let go.
    fn is_held_outside(&mut self, tenure: &Tenure) -> Result<bool, StepError> {
        let (holder, before) = (&tenure.holder_identity, self.outsider.take());
        let mut candidates = self.lead.others.iter().chain([&self.lead.leader]);
        if holder.is_empty() || candidates.any(|candidate| candidate.is(holder)) {
            return Ok(false);
        }
        if before.is_some_and(|old| {
            old.holder_identity == *holder && old.renew_time != tenure.renew_time
        }) {
            let hostname = Candidate::hostname_of(holder).unwrap_or(holder);
            return Err(StepError::LedByOutsider(
                self.component.name,
                hostname.to_owned(),
            ));
        }
        self.outsider = Some(tenure.clone());
        Ok(true)
    }

    async fn look_at_lease(&mut self, lease: &(String, String)) -> Result<Progress, StepError> {
        let tenure = self.context.api.tenure(lease).await?;
        let holder = tenure.holder_identity.clone();
        let is_held_outside = self.is_held_outside(&tenure)?;
        self.follow(tenure);
        match &self.term {
            Some(term) if term.renewed - term.began >= TERM => return Ok(Progress::Done),
            Some(term) if term.renewed.elapsed() < STALE_AFTER => {
                return Ok(self.waiting("to stay up as the leader"));
            }
            _ => {}
        }
        let is_due = self
            .handed_over
            .is_none_or(|at| at.elapsed() >= HAND_OVER_INTERVAL);
        if is_due && !is_held_outside && self.age >= CANDIDATE_SECONDS {
            self.hand_over().await?;
        }
        Ok(match Candidate::hostname_of(&holder) {
            Some(hostname) => self.waiting(&format!("to succeed the old leader on {hostname}")),
            None => self.waiting("to take the lead"),
        })
    }

    async fn look(&mut self) -> Result<Progress, StepError> {
        self.look_at_process().await?;
        let progress = match &self.component.lease {
            Some(lease) => self.look_at_lease(lease).await?,
            // Without an election the process is at work from its start.
            None if self.age >= TERM.as_secs_f64() => Progress::Done,
            None => self.waiting("to stay up"),
        };
        if matches!(progress, Progress::Waiting(_)) {
            sleep(PAUSE).await;
        }
        Ok(progress)
    }

    async fn run(mut self) -> Result<(), StepError> {
        let (context, lead) = (self.context, self.lead);
        // The time for two terms and their hand-overs comes on top, however short the timeout.
        let limit = lead.timeout + 2 * (TERM + HAND_OVER_INTERVAL);
        context
            .wait(lead.leader.host, StepName::Lead, limit, async || {
                wait_out_server_errors(self.look().await)
            })
            .await
    }
}

pub async fn prove(context: &Context, lead: &Lead) -> Result<(), StepError> {
    let proofs = lead.components.iter().map(|component| LeadProof {
        context,
        lead,
        component,
        age: 0.0,
        term: None,
        exits: 0,
        outsider: None,
        handed_over: None,
    });
    try_join_all(proofs.map(LeadProof::run)).await.map(drop)
}
