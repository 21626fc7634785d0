//! Emptying a node, by kubectl's rules and through the Eviction API.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::context::Context;
use super::error::StepError;
use crate::config::{Drain, HostId};
use crate::facts::marks;
use crate::facts::resources::{Fate, Pod};
use crate::kube::{Api, ApiError};
use crate::plan::StepName;
use crate::retry::Progress;
use crate::text::{count, some_of};

/// How long a refused eviction waits before it is asked for again.
const PAUSE: Duration = Duration::from_millis(500);

/// The last answer to a pod's eviction.
enum Answer {
    Evicted { at: Instant },
    Refused { at: Instant, why: String },
}

struct Evictions<'a> {
    api: &'a Api,
    node: &'a str,
    settings: &'a Drain,
    /// By the pod's UID.
    answers: BTreeMap<String, Answer>,
}

/// How long ago a terminating pod should have been gone.
fn overdue_by(pod: &Pod) -> Option<Duration> {
    humantime::parse_rfc3339(pod.metadata.deletion_timestamp.as_ref()?)
        .ok()?
        .elapsed()
        .ok()
}

/// 403 comes from a namespace that is being deleted, which takes the pod with it. 409 means a
/// contended budget, or a replaced pod, which the next round does not list.
fn may_pass(error: &ApiError) -> bool {
    matches!(error, ApiError::Budget(_)) || error.is(403) || error.is(409) || error.is_transient()
}

impl Evictions<'_> {
    fn is_given_up(&self, pod: &Pod) -> bool {
        let Some(limit) = self.settings.skip_wait_after else {
            return false;
        };
        let grace = self.settings.grace_period.unwrap_or_default();
        let was_evicted_long_ago = matches!(self.answers.get(&pod.metadata.uid), Some(Answer::Evicted { at }) if at.elapsed() > limit + grace);
        was_evicted_long_ago || overdue_by(pod).is_some_and(|late| late > limit)
    }

    fn is_due(&self, pod: &Pod) -> bool {
        let may_ask = match self.answers.get(&pod.metadata.uid) {
            None => true,
            Some(Answer::Refused { at, .. }) => at.elapsed() >= PAUSE,
            Some(Answer::Evicted { .. }) => false,
        };
        may_ask && pod.metadata.deletion_timestamp.is_none()
    }

    fn check_settings(&self, pods: &[Pod]) -> Result<(), StepError> {
        let mut blockers = Vec::new();
        for pod in pods {
            if let Fate::Blocks(why) = pod.fate(self.settings) {
                blockers.push(format!("pod {} {why}", pod.metadata.full_name()));
            }
        }
        if blockers.is_empty() {
            Ok(())
        } else {
            Err(StepError::NotAllowed(blockers))
        }
    }

    async fn ask(&mut self, pods: &[Pod]) -> Result<(), ApiError> {
        let due: Vec<&Pod> = pods.iter().filter(|pod| self.is_due(pod)).collect();
        let results = join_all(
            due.iter()
                .map(|pod| self.api.evict(pod, self.settings.grace_period)),
        )
        .await;
        for (pod, result) in due.into_iter().zip(results) {
            let at = Instant::now();
            let answer = match result {
                Ok(()) => Answer::Evicted { at },
                Err(error) if may_pass(&error) => Answer::Refused {
                    at,
                    why: error.to_string(),
                },
                Err(error) => return Err(error),
            };
            self.answers.insert(pod.metadata.uid.clone(), answer);
        }
        Ok(())
    }

    fn progress(&self, pods: &[Pod]) -> Progress {
        for pod in pods {
            if let Some(Answer::Refused { why, .. }) = self.answers.get(&pod.metadata.uid) {
                return Progress::Waiting(format!(
                    "pod {} may not be evicted: {why}",
                    pod.metadata.full_name()
                ));
            }
        }
        if pods.is_empty() {
            return Progress::Done;
        }
        let names = some_of(pods.iter().map(|pod| pod.metadata.full_name()), 2);
        Progress::Waiting(format!("{} to stop: {names}", count(pods.len(), "pod")))
    }

    /// Asks for what may be asked for, and says what is left.
    async fn round(&mut self) -> Result<Progress, StepError> {
        let mut pods = match self
            .api
            .pods_on(self.node, self.settings.pod_selector.as_deref())
            .await
        {
            Err(error) if error.is_transient() => return Ok(Progress::waiting(error)),
            pods => pods?,
        };
        pods.retain(|pod| pod.fate(self.settings) != Fate::Stays && !self.is_given_up(pod));
        self.check_settings(&pods)?;
        self.ask(&pods).await?;
        Ok(self.progress(&pods))
    }
}

pub async fn cordon(context: &Context, host: HostId, node: &str) -> Result<(), StepError> {
    let before = context.api.edit_node(node, marks::cordon).await?;
    if before.is_some_and(|node| !node.spec.unschedulable) {
        context.step(host, StepName::Cordon, "");
    }
    Ok(())
}

pub async fn evict_all(
    context: &Context,
    host: HostId,
    node: &str,
    settings: &Drain,
) -> Result<(), StepError> {
    context.step(host, StepName::Drain, "");
    let mut evictions = Evictions {
        api: &context.api,
        node,
        settings,
        answers: BTreeMap::new(),
    };
    context
        .wait(host, StepName::Drain, settings.timeout, async || {
            evictions.round().await
        })
        .await
}
