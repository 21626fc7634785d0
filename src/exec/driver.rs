//! The one loop of every command that changes something: observe, plan, run, and again for as long
//! as the plan says so.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::recorder::{self, Opening};
use super::{cleanup, schedule};
use crate::api::Api;
use crate::config::select::Selector;
use crate::config::{Cluster, HostId, HostName};
use crate::event::{Event, Events, Heading, HostState, RunError};
use crate::exec::context::{Context, Stop};
use crate::facts::Observed;
use crate::history::{Origin, Record};
use crate::host::{Holder, Machine, Machines};
use crate::observe::{ObserveError, Observer, git};
use crate::plan::{
    self, Approval, Findings, Inputs, Need, PhaseName, Plan, Replan, Request, RoundsDone, StepName,
    Then, selection,
};

use crate::secret;

/// One run, on one cluster.
pub struct Driver {
    pub cluster: Cluster,
    /// Without one, no history is kept.
    pub origin: Option<Origin>,
    context: Context,
}

/// A plan, and what it was made from.
pub struct Planned {
    pub observed: Observed,
    pub plan: Plan,
}

impl Planned {
    /// Fails if another run is at work.
    pub fn check_lock(&self) -> Result<(), RunError> {
        match self.observed.lock() {
            Some((id, holder)) => Err(RunError::Locked {
                host: self.plan.names()[&id].clone(),
                holder: holder.to_owned(),
            }),
            None => Ok(()),
        }
    }
}

/// Whether a plan may run. A host that did not answer explains any difference from an approval.
fn admit(plan: &Plan, approval: Approval, inputs: Inputs) -> Result<(), RunError> {
    let violations = approval.violations(inputs, plan);
    if !violations.is_empty() && !plan.findings.lacks_host() {
        return Err(RunError::Moved(violations));
    }
    if plan.is_refused() {
        return Err(RunError::Refused(plan.findings.refusals()));
    }
    Ok(())
}

/// A host may print a URL that it ran with, and that the file no longer has.
fn remember_old_values(plan: &Plan) {
    let of_hosts = plan.hosts.iter().flat_map(|host| &host.reasons);
    let reasons = of_hosts.chain(plan.objects.iter().flat_map(|object| &object.settings));
    for value in reasons.flat_map(|reason| reason.from.iter().chain(&reason.to)) {
        secret::url(value.clear());
    }
}

fn names(cluster: &Cluster) -> BTreeMap<HostId, HostName> {
    let hosts = cluster.hosts.iter();
    hosts.map(|host| (host.id, host.name.clone())).collect()
}

impl Driver {
    pub fn new(cluster: Cluster, machines: Machines, events: Events) -> Self {
        let context = Context::new(names(&cluster), machines, events, cluster.options.uploads);
        Self {
            cluster,
            origin: None,
            context,
        }
    }

    #[cfg(test)]
    pub fn with_clock(mut self, clock: crate::observe::Clock) -> Self {
        self.context.clock = clock;
        self
    }

    pub fn with_stop(mut self, stop: Stop) -> Self {
        self.context.stop = stop;
        self
    }

    pub fn stop(&self) -> &Stop {
        &self.context.stop
    }

    /// Has the run begin no host that it cannot finish in this time.
    pub fn limit_to(&self, window: Duration) {
        self.context.progress().until = Some(Instant::now() + window);
    }

    /// What the steps of the run have found.
    pub fn findings(&self) -> Findings {
        self.context.findings().clone()
    }

    /// It knows the controllers once they have been observed.
    pub fn api(&self) -> &Api {
        &self.context.api
    }

    pub fn machine(&self, host: HostId) -> &dyn Machine {
        &*self.context.machines[&host]
    }

    /// The host's name, which includes its Node's once it has been observed.
    pub fn name(&self, host: HostId) -> HostName {
        self.context.name(host)
    }

    fn observer(&self) -> Observer<'_> {
        Observer {
            cluster: &self.cluster,
            machines: &self.context.machines,
            api: &self.context.api,
            clock: &self.context.clock,
            asks_reboot: false,
        }
    }

    async fn look<T>(
        &self,
        looking: impl Future<Output = Result<T, ObserveError>>,
    ) -> Result<T, RunError> {
        self.stop()
            .unless_requested(Box::pin(looking))
            .await
            .ok_or(RunError::Stopped)?
            .map_err(RunError::not_begun)
    }

    pub async fn observe(&self, selector: &Selector) -> Result<Observed, RunError> {
        self.observe_with(self.observer(), selector).await
    }

    /// Also learns which hosts need a reboot.
    pub async fn observe_for_status(&self, selector: &Selector) -> Result<Observed, RunError> {
        let observer = Observer {
            asks_reboot: true,
            ..self.observer()
        };
        self.observe_with(observer, selector).await
    }

    async fn observe_with(
        &self,
        observer: Observer<'_>,
        selector: &Selector,
    ) -> Result<Observed, RunError> {
        let (name, hosts) = (PhaseName::Observe, self.cluster.hosts.len());
        let title = name.to_string();
        let heading = Some(Heading { title, hosts });
        self.context.emit(Event::Phase {
            name,
            hosts,
            heading,
        });
        let mut observed = self
            .look(observer.observe(selector, &|| self.context.emit(Event::Observed)))
            .await?;
        observed
            .local
            .versions
            .extend(self.context.staging.versions_read());
        self.context
            .rename(selection::names(&self.cluster, &observed));
        Ok(observed)
    }

    /// For a command that relies on one cluster, and makes no plan that would say so.
    pub async fn observe_one_cluster(&self, selector: &Selector) -> Result<Observed, RunError> {
        let observed = self.observe(selector).await?;
        match plan::split_brain::check(&self.named_cluster(), &observed) {
            Some(split) => Err(RunError::Refused([split].into_iter().collect())),
            None => Ok(observed),
        }
    }

    pub async fn supply(&self, need: &Need, observed: &mut Observed) -> Result<(), RunError> {
        self.look(self.observer().supply(need, observed)).await
    }

    /// The file, with each host called as it was last observed.
    pub fn named_cluster(&self) -> Cluster {
        let mut cluster = self.cluster.clone();
        for host in &mut cluster.hosts {
            host.name = self.name(host.id);
        }
        cluster
    }

    async fn plan_round(&self, request: &Request, done: &RoundsDone) -> Result<Planned, RunError> {
        let mut observed = self.observe(&request.selector).await?;
        let cluster = self.named_cluster();
        loop {
            let plan = plan::make(
                request,
                Inputs::new(&cluster, &observed, done, &request.consents),
            );
            if plan.needs.is_empty() {
                remember_old_values(&plan);
                return Ok(Planned { observed, plan });
            }
            for need in &plan.needs {
                self.supply(need, &mut observed).await?;
            }
        }
    }

    /// The first round's plan, whether or not it could run. This changes nothing, and runs no hook.
    pub async fn preview(&self, request: &Request) -> Result<Planned, RunError> {
        self.plan_round(request, &RoundsDone::default()).await
    }

    /// Runs the `connect` hooks, and returns a first plan that may run.
    pub async fn prepare(
        &self,
        request: &Request,
        approval: Approval<'_>,
    ) -> Result<Plan, RunError> {
        let unset = plan::unset::check(request, &self.cluster);
        if unset.refuses() {
            return Err(RunError::Refused(unset));
        }
        schedule::run_all(&self.context, &plan::connect(request, &self.cluster))
            .await
            .map_err(RunError::Failed)?;
        let first = self.preview(request).await?;
        if first.plan.lock.is_some() {
            first.check_lock()?;
        }
        let done = RoundsDone::default();
        let inputs = Inputs::new(&self.cluster, &first.observed, &done, &request.consents);
        admit(&first.plan, approval, inputs)?;
        Ok(first.plan)
    }

    /// How a run whose last round has succeeded ends.
    fn conclude(&self, plan: &Plan) -> Result<(), RunError> {
        let mut blocked = plan.findings.blocked();
        blocked.extend(self.findings().blocked());
        if blocked.is_empty() {
            Ok(())
        } else {
            Err(RunError::Blocked(blocked))
        }
    }

    /// Runs one round, and cleans up after it unless the next round needs what it staged.
    pub async fn run_round(&self, plan: &Arc<Plan>) -> Result<(), RunError> {
        if !plan.is_preparation() {
            self.context.emit(Event::Plan { plan: plan.clone() });
        }
        self.context.progress().begin_round(plan);
        // The last round's cleanup has invalidated its join tokens.
        self.context.staging.tokens.lock().await.clear();
        let result = schedule::run_all(&self.context, &plan.phases).await;
        match &result {
            Ok(()) if plan.then.needs_staged_files() => {}
            Ok(()) => cleanup::run(&self.context, &plan.cleanup, &[]).await,
            Err(failures) => cleanup::run(&self.context, &plan.cleanup, failures).await,
        }
        result.map_err(RunError::Failed)
    }

    async fn admitted_round(
        &self,
        request: &Request,
        approval: Approval<'_>,
        done: &RoundsDone,
    ) -> Result<Plan, RunError> {
        let Planned { observed, plan } = self.plan_round(request, done).await?;
        admit(
            &plan,
            approval,
            Inputs::new(&self.cluster, &observed, done, &request.consents),
        )?;
        Ok(plan)
    }

    /// For a run that has run `last`, and whose next round may not start.
    async fn give_up_after(&self, last: &Plan, error: RunError) -> RunError {
        if last.then.needs_staged_files() {
            cleanup::run(&self.context, &last.cleanup, &[]).await;
        }
        match last.then.after() {
            _ if self.context.state(None) == HostState::Unchanged => error,
            Some(Replan::HostsReset) => error.after_changes(StepName::ReplanAfterReset),
            _ => error.after_changes(StepName::Replan),
        }
    }

    /// What was observed before the lock was taken may be stale, so this starts by looking again.
    async fn run_rounds(&self, request: &Request, approval: Approval<'_>) -> Result<(), RunError> {
        let mut done = RoundsDone::default();
        let mut plan = Arc::new(self.admitted_round(request, approval, &done).await?);
        loop {
            self.run_round(&plan).await?;
            if matches!(plan.then, Then::Done) {
                return self.conclude(&plan);
            }
            done.record(&plan);
            plan = match self.admitted_round(request, approval, &done).await {
                Ok(next) => Arc::new(next),
                Err(error) => return Err(self.give_up_after(&plan, error).await),
            };
        }
    }

    async fn acquire(&self, controllers: &[HostId], holder: &Holder) -> Result<(), RunError> {
        if controllers.is_empty() {
            return Err(RunError::not_begun(
                "no controller can be reached, so the cluster cannot be locked",
            ));
        }
        for id in controllers {
            self.context
                .lock
                .acquire(
                    self.context.name(*id),
                    self.context.machines[id].clone(),
                    holder,
                )
                .await?;
        }
        Ok(())
    }

    /// Does `work` while holding the lock on these controllers.
    pub async fn locked(
        &self,
        controllers: &[HostId],
        holder: &Holder,
        work: impl Future<Output = Result<(), RunError>>,
    ) -> Result<(), RunError> {
        let result = match self.acquire(controllers, holder).await {
            Ok(()) => work.await,
            Err(error) => Err(error),
        };
        self.context.lock.release().await;
        result
    }

    /// Does `work`, and keeps it in the history of these controllers.
    pub async fn recorded<T>(
        &self,
        controllers: &[HostId],
        holder: &Holder,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<T, RunError> {
        let work = Box::pin(work);
        let (Some(origin), [_, ..]) = (&self.origin, controllers) else {
            return work.await;
        };
        let commit = git::commit(&self.cluster.directory).await;
        let opening = Opening {
            controllers,
            id: &holder.run,
            locks: self.context.lock.is_taken(),
            origin: Origin {
                dirty: commit.as_ref().is_some_and(|commit| commit.is_dirty),
                commit: commit.map(|commit| commit.id),
                ..origin.clone()
            },
        };
        recorder::around(&self.context, opening, work).await
    }

    /// Adds to the run that is being recorded.
    pub fn record(&self, record: Record) {
        self.context.run_log.add(|| record);
    }

    /// Carries out a request whose first plan `prepare` has returned. With nothing to do it takes
    /// no lock, and so writes nothing.
    pub async fn execute(
        &self,
        request: &Request,
        first: Plan,
        approval: Approval<'_>,
        holder: &Holder,
    ) -> Result<(), RunError> {
        let plan = Arc::new(first);
        let only_round = async {
            self.run_round(&plan).await?;
            self.conclude(&plan)
        };
        match &plan.lock {
            _ if plan.phases.is_empty() => only_round.await,
            None => self.recorded(&plan.recorded_on, holder, only_round).await,
            Some(controllers) => {
                let rounds = self.run_rounds(request, approval);
                let work = self.recorded(&plan.recorded_on, holder, rounds);
                self.locked(controllers, holder, work).await
            }
        }
    }

    pub async fn run(
        &self,
        request: &Request,
        approval: Approval<'_>,
        holder: &Holder,
    ) -> Result<(), RunError> {
        let first = Box::pin(self.prepare(request, approval)).await?;
        Box::pin(self.execute(request, first, approval, holder)).await
    }
}
