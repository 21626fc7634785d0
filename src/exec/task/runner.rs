//! Runs the steps of one host's task, and keeps track of how far the host has got.
//!
//! Until a task has changed something, a stop ends it at once. After that it runs to its end, so
//! that no host is left half restarted; only what may never end, such as a hook, is still cut short.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::exec::steps::transaction::Transaction;
use crate::exec::steps::{
    backup, checks, copy, defragment, drain, gate, health, hooks, keys, leadership, maintenance,
    network, node, pods, preflight, relocation, reset, restore, stage,
};
use crate::facts::Measured;
use crate::host::Op;
use crate::k8s::marks;
use crate::plan::{Commit, HealthCheck, HostTask, Step, StepName};
use crate::text::duration;

/// Between the rounds of a soak.
const SOAK_PAUSE: Duration = Duration::from_secs(5);

/// A task that is under way.
pub struct TaskRunner<'a> {
    pub context: &'a Context,
    pub task: &'a HostTask,
    pub host: HostId,
    /// From just before its commit until it is confirmed.
    pub transaction: Option<Transaction>,
    /// Absent until its node has been drained.
    pub drained: Option<drain::Drained>,
    /// Whether a failure has to be followed by the rollback's last steps.
    pub is_out_of_service: bool,
    /// From the start of a maintenance run's command until the restart is confirmed.
    pub has_run_command: bool,
    pub is_reboot_pending: bool,
    pub is_confirmed: bool,
    pub measured: Measured,
    has_changed: bool,
    /// The pod check's new pod, once it has been asked for.
    ordered_pod: Option<String>,
}

impl<'a> TaskRunner<'a> {
    pub fn new(context: &'a Context, task: &'a HostTask) -> Self {
        Self {
            context,
            task,
            host: task.host,
            transaction: None,
            drained: None,
            is_out_of_service: false,
            has_run_command: false,
            is_reboot_pending: false,
            is_confirmed: false,
            measured: Measured::default(),
            has_changed: false,
            ordered_pod: None,
        }
    }

    pub async fn run_step(&mut self, step: &Step) -> Result<(), StepError> {
        let context = self.context;
        let must_finish = self.has_changed || self.transaction.is_some();
        if must_finish {
            context.lock.recheck().await?;
        } else {
            context.may_proceed().await?;
        }
        if step.changes_host() {
            self.has_changed = true;
            context.record_change(Some(self.host));
        }

        let work = context.lock.while_held(Box::pin(self.dispatch(step)));
        if step.is_open_ended() || (step.can_be_abandoned() && !must_finish) {
            context.until_stopped(work).await
        } else {
            work.await
        }
    }

    /// Runs the steps up to the first that fails.
    pub async fn run_all(&mut self, steps: &[Step]) -> Result<(), StepError> {
        for step in steps {
            self.run_step(step).await?;
        }
        Ok(())
    }

    pub fn open_transaction(&mut self) -> &mut Transaction {
        self.transaction
            .as_mut()
            .expect("the planner puts a commit before this step")
    }

    async fn keep_open_during<T>(&self, work: impl Future<Output = T>) -> T {
        let work = Box::pin(work);
        match &self.transaction {
            Some(open) => open.keep_open_during(self.context, work).await,
            None => work.await,
        }
    }

    /// Repeats `steps` for `time`. The last repetition begins after the time is up.
    async fn soak(&mut self, time: Duration, steps: &[Step]) -> Result<(), StepError> {
        let end = Instant::now() + time;
        loop {
            let left = end.saturating_duration_since(Instant::now());
            self.context.step(
                self.host,
                StepName::Soak,
                format!("{} to go", duration(left)),
            );
            sleep(left.min(SOAK_PAUSE)).await;
            let is_last = Instant::now() >= end;
            self.run_all(steps).await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Waits for the host to be healthy, and notes how long that has taken since its restart.
    async fn await_health(&mut self, check: &HealthCheck) -> Result<(), StepError> {
        let proof = health::prove(self.context, self.host, check);
        let since = match &self.transaction {
            Some(open) if check.old_instance.is_some() => open.armed_at,
            _ => return proof.await,
        };
        match check.deadline {
            Some(limit) => timeout_at(since + limit, proof)
                .await
                .map_err(|_| StepError::TooSlow(limit))??,
            None => proof.await?,
        }
        match check.old_boot {
            Some(_) => self.measured.reboot = Some(since.elapsed()),
            None => self.measured.restart = Some(since.elapsed()),
        }
        Ok(())
    }

    async fn dispatch(&mut self, step: &Step) -> Result<(), StepError> {
        let (context, host) = (self.context, self.host);
        match step {
            Step::Stage(files) => stage::files(context, host, files).await?,
            Step::ReadVersion { binary, digest } => {
                stage::read_version(context, host, binary, digest).await?
            }
            Step::Validate(validation) => stage::validate(context, host, validation).await?,
            Step::Sysinfo(check) => preflight::sysinfo(context, host, check).await?,
            Step::ImportImages(bundle) => stage::import_images(context, host, bundle).await?,
            Step::StageToken(token) => stage::token(context, host, token).await?,
            Step::NoteStamp { paths, note } => {
                let (commit, note) = (Commit::new(paths, Vec::new()), Some(note.clone()));
                context.run(host, Op::Write { commit, note }).await?;
            }
            Step::Gate(question) => gate::pass(context, host, question).await?,
            Step::Checks(checks) => checks::pass(context, host, checks).await?,
            Step::Soak { duration, steps } => self.soak(*duration, steps).await?,
            Step::OweHook(point) => {
                self.is_out_of_service = true;
                context.run(host, Op::OweHook(*point)).await?;
            }
            Step::Hook(commands) => {
                self.keep_open_during(hooks::run(context, host, commands))
                    .await?
            }
            Step::Cordon { node } => drain::cordon(context, host, node).await?,
            Step::Drain(plan) => {
                self.drained = Some(drain::empty(context, host, plan).await?);
                // A host that it has waited for may have lost containers meanwhile.
                if self.transaction.is_none()
                    && self.task.fallback.is_some()
                    && context.has_lost_containers()
                {
                    return Err(StepError::NotSafeInPlace);
                }
            }
            Step::AwaitDetach { node, timeout } => {
                drain::await_detach(context, host, node, *timeout).await?
            }
            Step::Taint {
                unless_pods_stay: true,
                ..
            } if self.drained == Some(drain::Drained::PodsStay) => {
                context.note(
                    Some(host),
                    "it is not tainted, as that would evict the pods that stay",
                );
            }
            Step::Taint { node, taint, .. } => {
                context
                    .api
                    .edit_node(node, |node| marks::taint(node, taint))
                    .await?;
            }
            Step::TryPod { node } => pods::try_pod(context, host, node).await?,
            Step::OrderPod { node } => {
                self.ordered_pod = pods::order_pod(context, host, node).await
            }
            Step::TakeBaseline { node, reboots } => {
                pods::take_baseline(context, node, *reboots).await?
            }
            Step::RunCommand(command) => {
                self.has_run_command = true;
                self.is_out_of_service = true;
                let began = Instant::now();
                maintenance::run(context, host, command).await?;
                self.measured.command = Some(began.elapsed());
            }
            Step::IfRebootPending(_) => {
                self.is_reboot_pending = maintenance::is_reboot_pending(context, host).await?
            }
            Step::ExpectReboot { node } => {
                pods::edit_baseline(context, node, |baseline| baseline.reboots = true).await?
            }
            Step::Write { commit, note } => {
                let (commit, note) = (commit.clone(), note.clone());
                context.run(host, Op::Write { commit, note }).await?;
            }
            Step::Commit { commit, timer } => {
                context.step(host, self.task.name_of(step), "");
                self.is_out_of_service = true;
                self.transaction
                    .insert(Transaction::new(host, commit, *timer))
                    .commit(context)
                    .await?;
            }
            Step::Fence(step) => restore::fence(context, host, step).await?,
            Step::Restore(step) => restore::restore(context, host, step).await?,
            Step::WithdrawProfile(name) => context.api.delete_worker_profile(name).await?,
            Step::Restart(paths) | Step::Reboot(paths) => {
                let reboots = matches!(step, Step::Reboot(_));
                self.open_transaction()
                    .restart(context, paths, reboots)
                    .await?
            }
            Step::HandOver(check) => {
                health::await_start(context, host, check).await?;
                context.hand_overs.add(host);
            }
            Step::AwaitHealth(check) => self.await_health(check).await?,
            Step::AwaitRecovery(check) => health::prove_as_it_runs(context, host, check).await?,
            Step::Recheck(requirements) => {
                self.keep_open_during(preflight::recheck(context, host, requirements))
                    .await?
            }
            Step::MoveBackups(step) => backup::hand_over(context, host, step).await?,
            Step::Lead(lead) => {
                self.keep_open_during(leadership::prove(context, lead))
                    .await?;
                context.run(host, Op::HasLed).await?;
            }
            Step::AwaitPods(check) => {
                let ordered = self.ordered_pod.take();
                // After a rollback, the pod was asked of a kubelet that is gone.
                let ordered = if check.needs_old_pods { ordered } else { None };
                self.keep_open_during(pods::prove(context, host, check, ordered))
                    .await?
            }
            Step::RenewNetwork(step) => {
                self.keep_open_during(network::renew(context, host, step))
                    .await?
            }
            Step::ReplacePods(step) => network::replace_all(context, host, step).await?,
            Step::DeletePods(node) => network::delete_all(context, host, node).await?,
            Step::AwaitServingCertificate { path, timeout } => {
                keys::await_serving_certificate(context, host, path, *timeout).await?
            }
            Step::Disarm => self.open_transaction().disarm(context).await?,
            Step::Confirm => {
                self.open_transaction().confirm(context).await?;
                self.transaction = None;
                self.is_out_of_service = false;
                self.has_run_command = false;
                self.is_confirmed = true;
            }
            Step::UpdateNode(update) => node::update(context, host, update).await?,
            Step::Uncordon { node } => node::uncordon(context, host, node, |_| {}).await?,
            Step::Hold { node, holder, boot } => {
                node::hold(context, node, holder, boot.as_ref()).await?
            }
            Step::RestoreBaseline { node, boot } => {
                node::restore_baseline(context, node, boot).await?
            }
            Step::LiftHold { node } => node::lift_hold(context, host, node).await?,
            Step::AwaitWorkloads(wait) => drain::await_workloads(context, host, wait).await?,
            Step::LeaveEtcd { member } => gate::leave_etcd(context, host, member).await?,
            Step::BeginMove(step) => relocation::begin(context, step).await?,
            Step::FinishMove(step) => relocation::finish(context, step).await?,
            Step::MoveMember(step) => relocation::move_member(context, host, step).await?,
            Step::ClaimMember(check) => relocation::claim_member(context, host, check).await?,
            Step::Reset(wipe) => reset::run(context, host, wipe).await?,
            Step::DeleteNode(name) => context.api.delete_node(name).await?,
            Step::DeleteControlNode(name) => context.api.delete_control_node(name).await?,
            Step::Backup {
                paths,
                into: Some(file),
                database,
                ..
            } => backup::download(context, host, paths, file, *database).await?,
            Step::Backup {
                paths,
                into: None,
                hop,
                database,
            } => backup::leave_on_host(context, host, paths, *database, hop.clone()).await?,
            Step::Verify(step) => copy::verify(context, host, step).await?,
            Step::Rehearse(step) => copy::rehearse(context, host, step).await?,
            Step::Defragment => defragment::member(context, host).await?,
            Step::Recover {
                transaction,
                recovery,
            } => self.recover(transaction, recovery).await?,
        }
        Ok(())
    }
}
